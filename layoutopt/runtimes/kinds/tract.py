"""tract, on one thread of the CPU, in float32."""

import os
from typing import Any

from layoutopt.runtimes.protocol import Runtime, Session, Workload, timed

SPELLINGS = ("tract",)


def runtime(detail: str) -> Runtime | None:
    return None if detail else Runtime("tract", _load, _start, "tract")


def _start() -> Any:
    os.environ["RUST_BACKTRACE"] = "0"  # keeps its errors short
    import tract

    return tract


def _load(workload: Workload) -> Session:
    model = _start().onnx().load(str(workload.model))
    arrays = [workload.feeds[model.input_name(index)] for index in range(model.input_count())]
    # tract optimises for the sizes that it is told, and takes declared ones literally.
    for index, array in enumerate(arrays):
        element = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.itemsize * 8}"
        model.set_input_fact(index, ",".join(map(str, [*array.shape, element])))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    plan = model.into_model().into_runnable()
    return timed(lambda: [tensor.to_numpy() for tensor in plan.run(arrays)])
