"""Compares what optimisers gain in a runtime, as `layoutopt.measure` sees it.

    python benchmarks/speed.py models --on onnxruntime openvino
    python benchmarks/speed.py models --on qnn:v73 --tools qnn measured onnxsim

A cell is the result's cost over the original's, so lower is better. A model counts in a runtime if its original runs
right there, with nothing on the CPU and no operator that a compiler has no cost for. A tool without a working result
counts as 1 in the geometric mean.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from console import print_header, print_row
from subjects import Subject, folder_parser, subjects
from tools import MEASURED, OURS, PEERS, NoResult, print_tool_versions, title

import layoutopt


class Cell(NamedTuple):
    ratio: float | None
    text: str


class Row(NamedTuple):
    name: str
    original: str
    cells: list[Cell]
    is_firm: bool
    """Whether the original's cost leaves nothing out."""


def result_of(subject: Subject, tool: str, runtime: str, folder: Path) -> Path | None:
    label = f"measure-{runtime.replace(':', '-')}" if tool == MEASURED else tool
    path = folder / f"{subject.path.stem}.{label}.onnx"
    try:
        if not path.exists():
            subject.optimise(tool, path, ["--measure", runtime] if tool == MEASURED else [])
    except NoResult:
        return None
    return path


def measure_row(subject: Subject, tools: Sequence[str], runtime: str, folder: Path) -> Row | None:
    paths = [result_of(subject, tool, runtime, folder) for tool in tools]
    # Equal files are measured once, so that noise does not tell them apart.
    twins = {path.read_bytes(): path for path in reversed([subject.path, *filter(None, paths)])}
    distinct = list(dict.fromkeys([subject.path, *twins.values()]))
    try:
        measurement = layoutopt.measure(distinct, on=runtime, input_data=subject.feeds)
    except layoutopt.CannotMeasureError:
        return None
    first, readings = measurement.tried[0], dict(zip(distinct, measurement.tried, strict=True))
    if first.problem or first.cost is None:
        return None
    cells = []
    for path in paths:
        reading = path and readings[twins[path.read_bytes()]]
        if not reading or reading.problem:
            cells.append(Cell(None, "**wrong**" if reading and reading.agrees is False else "**fails**"))
        elif (reading.on_cpu or 0) > (first.on_cpu or 0):
            cells.append(Cell(None, "**more on the CPU**"))
        elif reading.ratio is None:  # The estimates leave out different parts of the two models.
            cells.append(Cell(1, "no ratio"))
        else:
            cells.append(Cell(reading.ratio, f"{reading.ratio:.2f}"))
    return Row(subject.path.stem, measurement.spell(first.cost), cells, not (first.on_cpu or first.uncosted))


def summary(column: Sequence[Cell]) -> str:
    ratios, broken = [cell.ratio or 1 for cell in column], sum(cell.ratio is None for cell in column)
    return f"{geometric_mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}{f'; {broken} broken' * bool(broken)})"


def main() -> None:
    parser = folder_parser(__doc__)
    parser.add_argument("--on", nargs="+", required=True, metavar="RUNTIME")
    tools = [*OURS, MEASURED, *PEERS]
    parser.add_argument("--tools", nargs="+", choices=tools, default=["onnx", MEASURED, "onnxsim", "onnxslim"])
    parser.add_argument("--results", type=Path, metavar="FOLDER", help="keeps the results, and reuses those there")
    parser.set_defaults(timeout=400)
    args = parser.parse_args()
    print_tool_versions(args.tools)
    tables: dict[str, list[Row]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.results or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for runtime in args.on:
            print_header(f"model in `{runtime}`", "original", *map(title, args.tools))
            for subject in subjects(args):
                if row := measure_row(subject, args.tools, runtime, folder):
                    tables.setdefault(runtime, []).append(row)
                    print_row(row.name, row.original, *(cell.text for cell in row.cells))
            print()
    print_header("runtime", "models", *map(title, args.tools))
    for runtime, rows in tables.items():
        firm = [row for row in rows if row.is_firm]
        print_row(f"`{runtime}`", len(firm), *map(summary, zip(*(row.cells for row in firm), strict=True)))


if __name__ == "__main__":
    main()
