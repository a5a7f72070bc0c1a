"""Fetches published models at full weights from huggingface.co, and writes the inputs.json that runs them.

python benchmarks/download.py published
python benchmarks/compare.py published
"""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from console import megabytes, new_parser, print_header, print_row, print_versions
from huggingface_hub import hf_hub_download


class Published(NamedTuple):
    repository: str
    file: str
    inputs: dict[str, Any]
    tolerance: float | None = None


MINILM = "Xenova/all-MiniLM-L6-v2"
SENTENCES = {name: [2, 128] for name in ("input_ids", "attention_mask", "token_type_ids")}
PHONEMES = list(range(1, 65))
SPEECH = {
    "input": {"value": [PHONEMES]},
    "input_lengths": {"value": [len(PHONEMES)]},
    # Noise, length and duration noise: without the noises, the random operators have no say in the output.
    "scales": {"value": [0.0, 1.0, 0.0]},
}
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# The voice amplifies rounding: even onnxruntime's own basic pass moves it by more than the default tolerance.
VOICE_TOLERANCE = 1e-3
MODELS = {
    "all-MiniLM-L6-v2": Published(MINILM, "onnx/model.onnx", SENTENCES),
    "all-MiniLM-L6-v2-quantised": Published(MINILM, "onnx/model_quantized.onnx", SENTENCES),
    "piper-ljspeech": Published("rhasspy/piper-voices", VOICE, SPEECH, VOICE_TOLERANCE),
}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="made if missing; keep it out of the repository")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    inputs = {name: {"inputs": [model.inputs], "tolerance": model.tolerance} for name, model in MODELS.items()}
    (folder / "inputs.json").write_text(json.dumps(inputs) + "\n")
    print_versions("huggingface_hub")
    print_header("model", "repository", "file", "revision", "MB")
    for name, model in MODELS.items():
        cached = Path(hf_hub_download(model.repository, model.file))
        revision = cached.parents[model.file.count("/")].name
        shutil.copyfile(cached, folder / f"{name}.onnx")
        print_row(name, model.repository, model.file, revision[:10], megabytes(cached.stat().st_size))


if __name__ == "__main__":
    main()
