"""Compares optimisers on a folder of ONNX models, in one table.

    python benchmarks/compare.py models --latency 0

Bytes moved are what the Transposes write in one run of onnxruntime with its optimisations off. Latency is the fastest
run on one thread with them all on. In the totals, a tool without a valid result is charged the original's Transposes
and bytes, and has no time or latency for that model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np
import onnx
from console import megabytes, print_header, print_row
from latency import fastest_runs
from subjects import Subject, failing_as, folder_parser, subjects
from tools import PEERS, NoResult, add_tools_option, print_tool_versions, title
from transposes import profiled_run, transposes

# A `qnn` result is full of Transposes that only that runtime cancels, so qnn.py is its measure.
DEFAULT_TOOLS = ["onnx", "nchw", "nhwc", "forward", *PEERS]


@dataclass
class Cell:
    transposes: int
    moved: int
    seconds: float | None = None
    latency: float | None = None
    failure: str = ""

    def __str__(self) -> str:
        parts = [str(self.transposes), megabytes(self.moved)]
        if self.seconds:
            parts.append(f"{self.seconds:.1f}s")
        if self.latency:
            parts.append(f"{self.latency:.2f}x")
        return f"**{self.failure}**" if self.failure else " / ".join(parts)


def measure_tool(subject: Subject, tool: str, expected: Sequence[np.ndarray]) -> tuple[Cell, onnx.ModelProto]:
    with subject.optimised(tool) as (path, run), failing_as("does not run"):
        model = onnx.load(path)
        outputs, moved = profiled_run(model, subject.feeds)
    if not subject.agree(expected, outputs):
        raise NoResult("differs")
    return Cell(len(transposes(model)), moved, run.seconds), model


def add_latencies(subject: Subject, results: Sequence[tuple[Cell, onnx.ModelProto]], seconds: float) -> None:
    models = [subject.model, *(model for _, model in results)]
    try:
        with failing_as("cannot be timed"):
            original, *times = fastest_runs([(model, subject.feeds) for model in models], seconds)
    except NoResult:
        # onnxruntime's own passes can fail on a model that runs without them; the others are still worth timing.
        for result in results if len(results) > 1 else ():
            add_latencies(subject, [result], seconds / len(results))
        return
    for (cell, _), time in zip(results, times, strict=True):
        cell.latency = time / original


def measure_row(subject: Subject, tools: Sequence[str], latency_seconds: float) -> list[Cell]:
    with failing_as("does not run"):
        expected, moved = profiled_run(subject.model, subject.feeds)
    original = Cell(len(transposes(subject.model)), moved)
    row, valid = [original], []
    for tool in tools:
        try:
            cell, model = measure_tool(subject, tool, expected)
            valid.append((cell, model))
        except NoResult as reason:
            cell = Cell(original.transposes, original.moved, failure=str(reason))
        row.append(cell)
    if latency_seconds and valid:
        add_latencies(subject, valid, latency_seconds)
    return row


def total(column: Sequence[Cell]) -> Cell:
    latencies = [cell.latency for cell in column if cell.latency]
    return Cell(
        sum(cell.transposes for cell in column),
        sum(cell.moved for cell in column),
        sum(cell.seconds or 0 for cell in column),
        geometric_mean(latencies) if latencies else None,
    )


def main() -> None:
    parser = folder_parser(__doc__)
    add_tools_option(parser, DEFAULT_TOOLS)
    parser.add_argument(
        "--latency", type=float, default=2, metavar="SECONDS", help="least timing per model; 0 skips it (default: 2)"
    )
    args = parser.parse_args()
    models, rows = subjects(args), []
    print_tool_versions(args.tools)
    latency_legend = " / latency over the original's (lower is faster; in total, the geometric mean)"
    print(f"Transposes / MB moved / the tool's time{latency_legend if args.latency else ''}.\n")
    print_header("model", "original", *map(title, args.tools))
    for subject in models:
        try:
            rows.append(measure_row(subject, args.tools, args.latency))
            print_row(subject.path.stem, *rows[-1])
        except NoResult as reason:
            print_row(subject.path.stem, f"**{reason}**", *[""] * len(args.tools))
    if columns := list(zip(*rows, strict=True)):
        print_row("**total**", *map(total, columns))
        print_row("**valid results**", *(sum(not cell.failure for cell in column) for column in columns))


if __name__ == "__main__":
    main()
