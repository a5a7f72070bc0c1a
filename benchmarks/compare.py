"""Compares the Transposes that optimisers leave in a folder of ONNX models.

    python benchmarks/compare.py models

Bytes moved are what the Transposes write in one run of onnxruntime with its optimisations off. In the totals, a tool
without a valid result is charged the original's Transposes and bytes.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from console import megabytes, print_header, print_row
from subjects import Subject, failing_as, folder_parser, subjects
from tools import PEERS, NoResult, add_tools_option, print_tool_versions, title
from transposes import profiled_run, transposes

# A `qnn` result is full of Transposes that only that runtime cancels, so speed.py is its measure.
DEFAULT_TOOLS = ["onnx", "nchw", "nhwc", "forward", *PEERS]


@dataclass
class Cell:
    transposes: int
    moved: int
    seconds: float = 0
    failure: str = ""

    def __str__(self) -> str:
        parts = [str(self.transposes), megabytes(self.moved), *[f"{self.seconds:.1f}s"] * bool(self.seconds)]
        return f"**{self.failure}**" if self.failure else " / ".join(parts)


def measure_tool(subject: Subject, tool: str, expected: Sequence[np.ndarray]) -> Cell:
    with tempfile.TemporaryDirectory() as folder, failing_as("does not run"):
        run = subject.optimise(tool, path := Path(folder, "out.onnx"))
        model = onnx.load(path)
        outputs, moved = profiled_run(model, subject.feeds)
    if not subject.agree(expected, outputs):
        raise NoResult("differs")
    return Cell(len(transposes(model)), moved, run.seconds)


def measure_row(subject: Subject, tools: Sequence[str]) -> list[Cell]:
    with failing_as("does not run"):
        expected, moved = profiled_run(subject.model, subject.feeds)
    row = [Cell(len(transposes(subject.model)), moved)]
    for tool in tools:
        try:
            row.append(measure_tool(subject, tool, expected))
        except NoResult as reason:
            row.append(replace(row[0], failure=str(reason)))
    return row


def total(column: Sequence[Cell]) -> Cell:
    return Cell(sum(c.transposes for c in column), sum(c.moved for c in column), sum(c.seconds for c in column))


def main() -> None:
    parser = folder_parser(__doc__)
    add_tools_option(parser, DEFAULT_TOOLS)
    args = parser.parse_args()
    models, rows = subjects(args), []
    print_tool_versions(args.tools)
    print("Transposes / MB moved / the tool's time.\n")
    print_header("model", "original", *map(title, args.tools))
    for subject in models:
        try:
            rows.append(measure_row(subject, args.tools))
            print_row(subject.path.stem, *rows[-1])
        except NoResult as reason:
            print_row(subject.path.stem, f"**{reason}**", *[""] * len(args.tools))
    if columns := list(zip(*rows, strict=True)):
        print_row("**total**", *map(total, columns))
        print_row("**valid results**", *(sum(not cell.failure for cell in column) for column in columns))


if __name__ == "__main__":
    main()
