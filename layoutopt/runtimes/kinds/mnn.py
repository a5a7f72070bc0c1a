"""MNN, on one thread of the CPU, in float32."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from layoutopt.runtimes.protocol import Runtime, Session, Workload, timed

SPELLINGS = ("mnn",)


def runtime(detail: str) -> Runtime | None:
    return None if detail else Runtime("mnn", _load, partial(import_module, "MNN"), "MNN")


def _load(workload: Workload) -> Session:
    import _tools as converter  # MNN.tools wraps this, but installs a package and uploads logs
    from MNN import expr, nn

    model, native = str(workload.model), workload.folder / "converted.mnn"
    if not native.exists():
        converter.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", model, "--MNNModel", str(native)])
    if not native.exists():
        raise ValueError("MNN's converter refuses it")
    manager = nn.create_runtime_manager(({"backend": 0, "numThread": 1, "precision": "high"},))  # or it takes four
    module = nn.load_module_from_file(str(native), list(workload.feeds), workload.outputs, runtime_manager=manager)

    def variable(array: np.ndarray) -> Any:
        if array.dtype.kind == "f":
            return expr.const(array.astype(np.float32), list(array.shape), expr.NCHW, expr.float)
        if array.dtype == np.uint8:
            return expr.const(array, list(array.shape), expr.NCHW, expr.uint8)
        return expr.const(array.astype(np.int32), list(array.shape), expr.NCHW, expr.int)

    def array(result: Any) -> np.ndarray:
        plain = expr.convert(result, expr.NCHW)  # owns the memory that is read
        return np.array(plain.read())

    variables = list(map(variable, workload.feeds.values()))
    return timed(lambda: list(map(array, module.forward(variables))))
