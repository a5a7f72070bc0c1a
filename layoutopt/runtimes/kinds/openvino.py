"""OpenVINO, on one thread of the CPU, in float32."""

import sys
from typing import Any

from layoutopt.runtimes.protocol import Kernel, Profile, Runtime, Session, Workload, timed

SPELLINGS = ("openvino",)
_PROFILED_RUNS = 5


def runtime(detail: str) -> Runtime | None:
    return None if detail else Runtime("openvino", _load, _start, "openvino", has_profile=True)


def _start() -> Any:
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # its converter sends telemetry when imported
    import openvino

    return openvino


def _compile(workload: Workload, **more: object) -> Any:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False, **more}
    return _start().Core().compile_model(str(workload.model), "CPU", settings).create_infer_request()


def _load(workload: Workload) -> Session:
    request = _compile(workload)
    session = timed(lambda: list(request.infer(workload.feeds).to_tuple()))
    if not workload.is_profiled:
        return session
    counted = _compile(workload, PERF_COUNT=True)  # counting takes time, so it gets a model of its own
    for _ in range(_PROFILED_RUNS):
        counted.infer(workload.feeds)
    times = {Kernel(each.node_name, each.node_type): each.real_time.total_seconds() for each in counted.profiling_info}
    return session._replace(profile=Profile(times))
