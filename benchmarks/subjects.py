"""A folder of models to measure: their inputs, their optimised copies, and whether outputs agree."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from console import new_parser
from tools import NoResult, Run, add_timeout_option, run_tool
from transposes import Feeds

# As shares of an output's largest value. Quantised and float16 models round coarsely, so order matters more to them.
TOLERANCE, COARSE_TOLERANCE = 1e-4, 2e-2
FLIPPED_TIES = 1e-3


@dataclass
class Subject:
    path: Path
    given: dict[str, Any]
    timeout: float
    tolerance: float | None = None

    @cached_property
    def model(self) -> onnx.ModelProto:
        return onnx.load(self.path)

    @cached_property
    def feeds(self) -> Feeds:
        """Seeded values. Sizes that are neither declared nor given are 1."""
        rng, feeds = np.random.default_rng(0), {}
        weights = {tensor.name for tensor in self.model.graph.initializer}
        for value in self.model.graph.input:
            if value.name in weights and value.name not in self.given:
                continue
            declared = value.type.tensor_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
            wanted = self.given.get(value.name, [max(dim.dim_value, 1) for dim in declared.shape.dim])
            if isinstance(wanted, dict):
                values = wanted["value"]
            else:
                # 0 and 1 are valid as masks and as indices alike.
                values = rng.normal(size=wanted) if dtype.kind == "f" else rng.integers(2, size=wanted)
            feeds[value.name] = np.asarray(values, dtype)
        return feeds

    def optimise(self, tool: str, result: Path, our_flags: Sequence[str] = ()) -> Run:
        with tempfile.TemporaryDirectory() as folder:
            flags = list(our_flags)
            for number, (name, wanted) in enumerate(self.given.items()):
                if isinstance(wanted, dict):
                    values = Path(folder, f"input{number}.npy")
                    np.save(values, self.feeds[name])
                    flags.append(f"--input-data={name}:{values}")
                else:
                    flags.append(f"--input-shape={name}:{','.join(map(str, wanted))}")
            return run_tool(tool, self.path, result, self.timeout, flags)

    @property
    def rounds_coarsely(self) -> bool:
        is_quantised = any("QuantizeLinear" in node.op_type for node in self.model.graph.node)
        return is_quantised or any(tensor.data_type == tensor.FLOAT16 for tensor in self.model.graph.initializer)

    def agree(self, expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> bool:
        tolerance = self.tolerance or (COARSE_TOLERANCE if self.rounds_coarsely else TOLERANCE)
        return len(expected) == len(actual) and all(
            _close(np.asarray(a), np.asarray(b), tolerance) for a, b in zip(expected, actual, strict=True)
        )


def _close(expected: np.ndarray, actual: np.ndarray, tolerance: float) -> bool:
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return False
    if expected.dtype.kind != "f":
        return bool(np.sum(expected != actual) <= FLIPPED_TIES * expected.size)
    scale = float(np.max(np.abs(expected), initial=0, where=np.isfinite(expected)))
    return np.allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=True)


def folder_parser(description: str | None) -> argparse.ArgumentParser:
    parser = new_parser(description)
    parser.add_argument("folder", type=Path, help="holds .onnx files")
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE.json",
        help='{STEM: {"inputs": [{INPUT: SHAPE or {"value": VALUE}}], "tolerance": SHARE}}; the first set '
        "of inputs is used, and all keys are optional (default: inputs.json in the folder, if there is one)",
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="models' file names without .onnx")
    add_timeout_option(parser)
    return parser


def subjects(args: argparse.Namespace) -> Iterator[Subject]:
    """Checks the arguments at once, but holds one model at a time."""
    paths = {path.stem: path for path in sorted(args.folder.glob("*.onnx"))}
    if missing := [name for name in args.only or () if name not in paths] or ([] if paths else ["*"]):
        raise SystemExit(f"there is no {missing[0]}.onnx in {args.folder}")
    inputs = args.inputs or args.folder / "inputs.json"
    entries = json.loads(inputs.read_text()) if args.inputs or inputs.exists() else {}

    def subject(name: str) -> Subject:
        entry = entries.get(name, {})
        return Subject(paths[name], (entry.get("inputs") or [{}])[0], args.timeout, entry.get("tolerance"))

    return map(subject, args.only or paths)


@contextmanager
def failing_as(reason: str) -> Iterator[None]:
    """Runtimes' errors share no base class, and are too long for a cell, so they go to standard error."""
    try:
        yield
    except NoResult:
        raise
    except Exception as error:
        print(f"{reason}: {' '.join(str(error).split())[:300]}", file=sys.stderr)
        raise NoResult(reason) from error
