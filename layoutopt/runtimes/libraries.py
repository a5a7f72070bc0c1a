"""OpenVINO, MNN, OpenCV and tract: each on one thread of the CPU, in float32."""

import sys
from typing import Any

import numpy as np

from layoutopt.runtimes.protocol import Job, Session
from layoutopt.runtimes.timing import Timed


def start_openvino() -> Any:
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # its converter sends telemetry when imported
    import openvino

    return openvino


def load_openvino(job: Job) -> Session:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = start_openvino().Core().compile_model(str(job.model), "CPU", settings).create_infer_request()
    return Timed(lambda: list(request.infer(job.feeds).to_tuple()))


def load_mnn(job: Job) -> Session:
    import _tools as converter  # MNN.tools wraps this, but installs a package and uploads logs
    from MNN import expr, nn

    native = job.folder / "converted.mnn"
    if not native.exists():
        converter.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(job.model), "--MNNModel", str(native)])
    if not native.exists():
        raise ValueError("MNN's converter refuses it")
    module = nn.load_module_from_file(str(native), list(job.feeds), job.outputs, precision_mode=expr.PrecisionMode.High)

    def variable(array: np.ndarray) -> Any:
        if array.dtype.kind == "f":
            return expr.const(array.astype(np.float32), list(array.shape), expr.NCHW, expr.float)
        if array.dtype == np.uint8:
            return expr.const(array, list(array.shape), expr.NCHW, expr.uint8)
        return expr.const(array.astype(np.int32), list(array.shape), expr.NCHW, expr.int)

    def array(result: Any) -> np.ndarray:
        plain = expr.convert(result, expr.NCHW)  # owns the memory that is read
        return np.array(plain.read())

    variables = list(map(variable, job.feeds.values()))
    return Timed(lambda: list(map(array, module.forward(variables))))


def load_opencv(job: Job) -> Session:
    import cv2

    cv2.setNumThreads(1)
    network = cv2.dnn.readNetFromONNX(str(job.model))

    def forward() -> list[Any]:
        for name, array in job.feeds.items():
            network.setInput(array, name)
        return list(network.forward(job.outputs))

    return Timed(forward)


def load_tract(job: Job) -> Session:
    import tract

    model = tract.onnx().load(str(job.model))
    arrays = [job.feeds[model.input_name(index)] for index in range(model.input_count())]
    # tract optimises for the sizes that it is told, and takes declared ones literally.
    for index, array in enumerate(arrays):
        element = "bool" if array.dtype == bool else f"{array.dtype.kind}{array.itemsize * 8}"
        model.set_input_fact(index, ",".join(map(str, [*array.shape, element])))
    for index in range(model.output_count()):
        model.set_output_fact(index, None)
    plan = model.into_model().into_runnable()
    return Timed(lambda: [tensor.to_numpy() for tensor in plan.run(arrays)])
