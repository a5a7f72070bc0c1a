"""What a chip computes for a model, in one call."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from layoutopt.files import Draft, Source, scratch_folder
from layoutopt.runtimes.protocol import Offload, Runtime, Workload
from layoutopt.runtimes.worker import Worker

PATIENCE_SECONDS = 900
"""For compiling a model, and for each run. An emulator takes a minute for a small language model."""


class Computed(NamedTuple):
    outputs: list[list[Any]]
    """For each of the feeds, in the model's order."""
    offload: Offload | None
    cost: float | None
    """Only if it was asked for, and the chip takes some of the model."""


def compute(
    model: onnx.ModelProto | Draft | Path,
    runtime: Runtime,
    feeds: Iterable[dict[str, Any]],
    *,
    with_cost: bool = False,
    seconds: float = PATIENCE_SECONDS,
) -> Computed:
    """Compiles once, in a child process. Raises RunFailure, or UsageError if the runtime cannot start."""
    with computer(runtime, with_cost=with_cost, seconds=seconds) as run:
        return run(model, feeds)


@contextmanager
def computer(
    runtime: Runtime, *, with_cost: bool = False, seconds: float = PATIENCE_SECONDS
) -> Iterator[Callable[[onnx.ModelProto | Draft | Path, Iterable[dict[str, Any]]], Computed]]:
    """`compute` for many models, which then share one child."""

    def run(model: onnx.ModelProto | Draft | Path, feeds: Iterable[dict[str, Any]]) -> Computed:
        model = Draft.of(Source(model)) if isinstance(model, onnx.ModelProto) else model
        with scratch_folder() as folder:
            path = model.absolute() if isinstance(model, Path) else folder / "model.onnx"
            if isinstance(model, Draft):
                model.save_for_now(path)
            workload = Workload(path, folder, {}, [], needs_cost=with_cost)
            try:
                offload = worker.load(workload).offload
                cost = worker.cost(workload) if with_cost and not (offload and not offload.partitions) else None
                return Computed([worker.compute(workload, each) for each in feeds], offload, cost)
            finally:
                worker.drop(workload)

    with scratch_folder() as home, closing((worker := Worker(runtime, home, seconds)).child):
        yield run
