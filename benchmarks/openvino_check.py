"""Checks that the `onnx` and `nchw` results load and agree in OpenVINO wherever the original does.

    python benchmarks/openvino_check.py models

Every model runs on OpenVINO's CPU device in float32, and is held against the original in onnxruntime. The exit status
is 1 if a result fails where its original passes.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from console import print_header, print_row, print_versions
from latency import Feeds
from subjects import Subject, failing_as, folder_parser, isolated, subjects
from tools import NoResult, title
from transposes import profiled_run

TARGETS = ("onnx", "nchw")
AGREES = "agrees"


def run_in_openvino(path: Path, feeds: Feeds) -> list[np.ndarray]:
    # The package imports its converter if it can, and that import alone sends telemetry.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    from openvino import Core

    compiled = Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    used = {name for port in compiled.inputs for name in port.names}
    return list(compiled({name: value for name, value in feeds.items() if name in used}).to_tuple())


def verdict(subject: Subject, expected: Sequence[np.ndarray], target: str | None = None) -> str:
    try:
        with failing_as("does not run"):
            if target is None:
                outputs = isolated(run_in_openvino, subject.path, subject.feeds)
            else:
                with subject.optimised(target) as (path, _):
                    outputs = isolated(run_in_openvino, path, subject.feeds)
    except NoResult as reason:
        return str(reason)
    return AGREES if subject.agree(expected, outputs) else "differs"


def check(subject: Subject) -> list[str]:
    """The original's verdict, then each target's."""
    try:
        with failing_as("does not run in onnxruntime"):
            expected, _ = profiled_run(subject.model, subject.feeds)
    except NoResult as reason:
        return [str(reason), *[""] * len(TARGETS)]
    return [verdict(subject, expected, target) for target in (None, *TARGETS)]


def main() -> int:
    models, checked = subjects(folder_parser(__doc__).parse_args()), []
    print_versions("openvino")
    print_header("model", "original", *map(title, TARGETS))
    for subject in models:
        original, *results = check(subject)
        print_row(subject.path.stem, original, *results)
        if original == AGREES:
            checked.append(results)
    agreeing = [sum(results[column] == AGREES for results in checked) for column in range(len(TARGETS))]
    print_row("**agree where the original does**", len(checked), *agreeing)
    return int(min(agreeing) < len(checked))


if __name__ == "__main__":
    sys.exit(main())
