"""Runs optimisers on one file, each as a whole process with its own checks off.

python benchmarks/tools.py model.onnx --tools onnx onnxsim
"""

import argparse
import json
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from console import new_parser, print_header, print_row, print_versions

SCRIPTS = Path(sysconfig.get_path("scripts"))
LAYOUTOPT = SCRIPTS / "layoutopt"
ONNXRUNTIME_BASIC = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
options.optimized_model_filepath = sys.argv[2]
onnxruntime.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""
OURS = {target: ["--target", target] for target in ("onnx", "nchw", "nhwc", "qnn")}
OURS["forward"] = ["--strategy", "forward"]
MEASURED = "measured"
"""Stands for `--measure` with the runtime in question."""
# Each is named after its package. onnxsim and onnxslim compare outputs only when asked to.
PEERS: dict[str, list[str | Path]] = {
    "onnxruntime": [sys.executable, "-c", ONNXRUNTIME_BASIC],
    "onnxsim": [SCRIPTS / "onnxsim", "--no-certify"],
    "onnxslim": [SCRIPTS / "onnxslim"],
}


class NoResult(Exception):
    """Why there is nothing to measure, in few enough words for a table's cell."""


class TimedOut(NoResult):
    pass


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_bytes / 1e6:.0f} MB"


def run_command(command: Sequence[str | Path], timeout: float) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        stopwatch = [sys.executable, Path(__file__).with_name("stopwatch.py"), result, str(timeout)]
        done = subprocess.run([*stopwatch, *command], capture_output=True, text=True, errors="replace", check=True)
        status, seconds, peak_bytes = json.loads(result.read_text())
    if seconds >= timeout:
        raise TimedOut(f"over {timeout:g} s")
    if status:
        print(Path(command[0]).name, *done.stderr.strip().splitlines()[-1:], sep=": ", file=sys.stderr)
        raise NoResult(f"exit {status}")
    return Run(seconds, peak_bytes, done.stdout)


def run_tool(tool: str, source: Path, result: Path, timeout: float, our_flags: Sequence[str] = ()) -> Run:
    if tool in PEERS:
        return run_command([*PEERS[tool], source, result], timeout)
    flags = [*OURS.get(tool, ()), *our_flags, "--no-verify", "--json"]
    return run_command([LAYOUTOPT, "optimize", source, result, *flags], timeout)


def add_tools_option(parser: argparse.ArgumentParser, default: Sequence[str]) -> None:
    parser.add_argument("--tools", nargs="+", choices=[*OURS, *PEERS], default=default, help="default: %(default)s")


def add_timeout_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--timeout", type=float, default=120, help="seconds for a tool's run (default: %(default)s)")


def print_tool_versions(tools: Iterable[str]) -> None:
    print_versions(*(tool for tool in tools if tool in PEERS))


def title(tool: str) -> str:
    if tool in OURS:
        return f"`{' '.join(OURS[tool])}`"
    return {"onnxruntime": "onnxruntime basic", MEASURED: "`--measure`"}.get(tool, tool)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("model", type=Path)
    add_tools_option(parser, [*OURS, *PEERS])
    add_timeout_option(parser)
    args = parser.parse_args()
    print_tool_versions(args.tools)
    print_header("tool", "time, peak memory")
    for tool in args.tools:
        with tempfile.TemporaryDirectory() as folder:
            try:
                print_row(title(tool), run_tool(tool, args.model, Path(folder, "out.onnx"), args.timeout))
            except NoResult as reason:
                print_row(title(tool), reason)


if __name__ == "__main__":
    main()
