"""How well MiniLM's similarities of real sentences agree before and after `--quantise`.

The sentences are those of Python's own manual of its language, which every installation has. Half of them calibrate,
and the other half are compared. Needs the extra bench, and tokenizers 1 or later.
"""

import re
from pydoc_data.topics import topics

import console
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.stats import spearmanr
from tokenizers import Padding, Tokenizer, Truncation

import layoutopt

REPOSITORY, LENGTH, SENTENCES = "Xenova/all-MiniLM-L6-v2", 64, 400


def feeds_of_sentences() -> list[dict[str, np.ndarray]]:
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][A-Za-z ,-]{40,160}\.", text)))
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = Padding(length=LENGTH), Truncation(max_length=LENGTH)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = tokenizer.compile().encode_batch(found[:SENTENCES])
    return [{name: np.array([getattr(each, field)]) for name, field in fields.items()} for each in encoded]


def similarities(model: str | bytes, samples: list[dict[str, np.ndarray]]) -> np.ndarray:
    session = onnxruntime.InferenceSession(model)
    sums = np.concatenate([feeds["attention_mask"] @ session.run(None, feeds)[0][0] for feeds in samples])
    units = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return units @ units.T - 2 * np.eye(len(units))  # no sentence is its own neighbour


def main() -> None:
    console.new_parser(__doc__).parse_args()
    console.print_versions()
    path, samples = hf_hub_download(REPOSITORY, "onnx/model.onnx"), feeds_of_sentences()
    calibration, others = samples[::2], samples[1::2]
    want, pairs = similarities(path, others), np.triu_indices(len(others), 1)
    fixed = {"fix_shapes": True, "input_shapes": dict.fromkeys(samples[0], (1, LENGTH))}
    console.print_header("scheme", "dB", "sentences", "rank correlation", "largest change", "same nearest neighbour")
    for scheme in ("w8a16", "w8a8"):
        result = layoutopt.optimize(path, target="qnn", quantise=scheme, calibration=calibration, min_snr=-99, **fixed)
        got, snr = similarities(result.model.SerializeToString(), others), result.report.quantisation.weakest.snr
        correlation, same = spearmanr(want[pairs], got[pairs]).statistic, np.mean(want.argmax(1) == got.argmax(1))
        change = np.abs(want - got).max()
        console.print_row(scheme, snr, len(others), f"{correlation:.4f}", f"{change:.3f}", f"{same:.1%}")


if __name__ == "__main__":
    main()
