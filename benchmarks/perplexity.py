"""A language model's perplexity, size and estimated cycles, in float and at `--quantise w4a16`.

The text is Python's own manual, in windows of a fixed length. Some windows calibrate, and others give the perplexity,
in onnxruntime on the CPU. Exporting needs torch, transformers and onnxscript, and measuring the extra qnn.
"""

from pathlib import Path
from pydoc_data.topics import topics

import console
import numpy as np

LENGTH, CALIBRATION, TESTS = 64, 20, 32


def export(name: str, folder: Path) -> None:
    import torch
    import transformers

    class Window(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            options = {"attn_implementation": "eager", "dtype": torch.float32}
            self.model = transformers.AutoModelForCausalLM.from_pretrained(name, **options)

        def forward(self, tokens: torch.Tensor) -> torch.Tensor:
            return self.model(tokens, use_cache=False).logits

    prose = sorted({" ".join(part.split()) for text in topics.values() for part in text.split("\n\n")})
    rows = transformers.AutoTokenizer.from_pretrained(name)([part for part in prose if part[:1].isalpha()]).input_ids
    windows = np.random.default_rng(0).permutation([[row[:LENGTH]] for row in rows if len(row) >= LENGTH])
    folder.mkdir(exist_ok=True)
    np.save(folder / "windows.npy", windows[: CALIBRATION + TESTS])
    torch.onnx.export(Window().eval(), (torch.tensor(windows[0]),), folder / "float.onnx", input_names=["tokens"])


def perplexity(path: Path, windows: np.ndarray) -> float:
    import onnxruntime
    from scipy.special import log_softmax

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, losses = onnxruntime.InferenceSession(path, options), []
    for window in windows:
        logs = log_softmax(session.run(None, {"tokens": window})[0][0, :-1], -1)
        losses.append(-np.take_along_axis(logs, window[0, 1:, None], -1).mean())
    return float(np.exp(np.mean(losses)))


def measure(folder: Path, min_snr: float | None) -> None:
    import layoutopt

    windows, paths = np.load(folder / "windows.npy"), [folder / "float.onnx", folder / "w4a16.onnx"]
    samples = {"tokens": windows[:CALIBRATION]}
    result = layoutopt.optimize(paths[0], target="qnn", quantise="w4a16", calibration=samples, min_snr=min_snr)
    result.save(paths[1])
    found, sizes = result.report.quantisation, vars(result.report.file_bytes).values()
    print(f"{found.summary()}; {found.raising()}; {found.on_cpu} nodes on the CPU.\n")
    console.print_header("model", "perplexity", "MB", "estimated cycles a token")
    for path, size, cycles in zip(paths, sizes, (found.float_cycles, found.cycles), strict=True):
        figure = f"{perplexity(path, windows[CALIBRATION:]):.1f}"
        console.print_row(path.stem, figure, f"{size / 1e6:.0f}", f"{cycles / LENGTH:,.0f}" if cycles else "-")


def main() -> None:
    parser = console.new_parser(__doc__)
    parser.add_argument("step", choices=["export", "measure"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--min-snr", type=float)
    args = parser.parse_args()
    export(args.model, args.folder) if args.step == "export" else measure(args.folder, args.min_snr)


if __name__ == "__main__":
    main()
