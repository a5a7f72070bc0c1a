"""Measures how the tools' time and memory grow with the model.

python benchmarks/scaling.py --sizes 1000 10000 --heavy
"""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import onnx
from console import new_parser, print_header, print_row
from generate import GRAPHS, heavy
from tools import (
    LAYOUTOPT,
    OURS,
    PEERS,
    NoResult,
    TimedOut,
    add_timeout_option,
    add_tools_option,
    print_tool_versions,
    run_command,
    run_tool,
    title,
)
from transposes import transposes

START_UP_RUNS = 5


def count_transposes(path: Path) -> int:
    return len(transposes(onnx.load(path, load_external_data=False)))


def measure(tool: str, source: Path, timeout: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "out.onnx")
        run = run_tool(tool, source, result, timeout)
        cell = f"{run}, {count_transposes(result):,} left"
    if tool in OURS:
        cell += ", proved" if json.loads(run.stdout)["optimal"] else ", not proved"
    return cell


def print_growth(graph: str, sizes: Sequence[int], tools: Sequence[str], timeout: float, source: Path) -> None:
    too_slow = set()
    for size in sorted(sizes):
        model, cells = GRAPHS[graph](size), []
        onnx.save(model, source)
        for tool in tools:
            try:
                cells.append("not run" if tool in too_slow else measure(tool, source, timeout))
            except NoResult as reason:
                cells.append(str(reason))
                if isinstance(reason, TimedOut):
                    too_slow.add(tool)
        print_row(graph, f"{len(model.graph.node):,}", f"{len(transposes(model)):,}", *cells)


def print_heavy(tensors: int, timeout: float, source: Path) -> None:
    heavy(source, tensors)
    gigabytes = sum(path.stat().st_size for path in source.parent.glob(f"{source.name}*")) / 1e9
    print()
    print_header(f"{gigabytes:.1f} GB of weights", "time, peak memory", "Transposes", "verified")
    for label, flags in {"`--no-verify`": ["--no-verify"], "with verification": []}.items():
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder, "out.onnx")
            try:
                run = run_command([LAYOUTOPT, "optimize", source, result, "--json", *flags], timeout)
            except NoResult as reason:
                print_row(label, reason, "", "")
                continue
            verified = "yes" if json.loads(run.stdout)["verified"] else "no"
            print_row(label, run, f"{count_transposes(source)} → {count_transposes(result)}", verified)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--graphs", nargs="*", choices=GRAPHS, default=list(GRAPHS), help="default: both")
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[1_000, 5_000, 10_000, 50_000], help="nodes (default: %(default)s)"
    )
    add_tools_option(parser, ["onnx", *PEERS])
    add_timeout_option(parser)
    parser.add_argument(
        "--heavy",
        nargs="?",
        type=int,
        const=40,
        metavar="TENSORS",
        help="also optimise a model with so many tensors of 64 MiB (40 if not given: 2.7 GB, twice over in TMPDIR)",
    )
    args = parser.parse_args()
    print_tool_versions(args.tools)
    start_up = min(run_command([LAYOUTOPT, "--help"], args.timeout).seconds for _ in range(START_UP_RUNS))
    print(f"`layoutopt --help` takes {start_up:.2f} s, at best of {START_UP_RUNS} runs.")
    with tempfile.TemporaryDirectory() as folder:
        if args.graphs:
            print("\nThe whole process's time and peak memory, Transposes left, and whether that is proved optimal.\n")
            print_header("graph", "nodes", "Transposes", *map(title, args.tools))
        for graph in args.graphs:
            print_growth(graph, args.sizes, args.tools, args.timeout, Path(folder, f"{graph}.onnx"))
        if args.heavy:
            print_heavy(args.heavy, args.timeout, Path(folder, "heavy.onnx"))


if __name__ == "__main__":
    main()
