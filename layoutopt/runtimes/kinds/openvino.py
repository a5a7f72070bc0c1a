"""OpenVINO, on one thread of the CPU, in float32."""

import sys
from typing import Any

from layoutopt.runtimes.protocol import Runtime, Session, Workload, timed

SPELLINGS = ("openvino",)


def runtime(detail: str) -> Runtime | None:
    return None if detail else Runtime("openvino", _load, _start, "openvino")


def _start() -> Any:
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # its converter sends telemetry when imported
    import openvino

    return openvino


def _load(workload: Workload) -> Session:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
    request = _start().Core().compile_model(str(workload.model), "CPU", settings).create_infer_request()
    return timed(lambda: list(request.infer(workload.feeds).to_tuple()))
