"""What a chip computes for a model, in one call."""

from collections.abc import Iterable
from contextlib import closing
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
    model = Draft.of(Source(model)) if isinstance(model, onnx.ModelProto) else model
    with scratch_folder() as folder, closing((worker := Worker(runtime, folder, seconds)).child):
        path = model.absolute() if isinstance(model, Path) else folder / "model.onnx"
        if isinstance(model, Draft):
            model.save_for_now(path)
        workload = Workload(path, folder, {}, [], needs_cost=with_cost)
        offload = worker.load(workload).offload
        cost = worker.cost(workload) if with_cost and not (offload and not offload.partitions) else None
        return Computed([worker.compute(workload, each) for each in feeds], offload, cost)
