"""OpenVINO: on one thread of the CPU in float32, or on one of Intel's accelerators."""

import sys
from functools import partial
from typing import Any

from layoutopt.runtimes.protocol import Kernel, Offload, Profile, Runtime, Session, Workload, timed

SPELLINGS = ("openvino", "openvino:NPU", "openvino:GPU")
_PROFILED_RUNS = 5
_CPU, _ON_THE_CPU = "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}


def runtime(detail: str) -> Runtime:
    device = detail.upper() or _CPU
    name = "openvino" if device == _CPU else f"openvino:{device}"
    load, start = partial(_load, device), partial(_start, device)
    return Runtime(name, load, start, "openvino", may_use_halves=device != _CPU, has_profile=True)


def _start(device: str) -> Any:
    sys.modules["openvino.tools"] = None  # type: ignore[assignment]  # its converter sends telemetry when imported
    import openvino

    core = openvino.Core()
    if device != _CPU and not any(device in (each, each.partition(".")[0]) for each in core.available_devices):
        raise ValueError(f"it finds no device `{device}` here, only {', '.join(core.available_devices)}")
    return core


def _compile(device: str, workload: Workload, **more: object) -> Any:
    settings = {**(_ON_THE_CPU if device == _CPU else {}), **more}
    return _start(device).compile_model(str(workload.model), device, settings).create_infer_request()


def _load(device: str, workload: Workload) -> Session:
    request = _compile(device, workload)
    whole = None if device == _CPU else Offload(on_cpu=0, partitions=1)  # a device takes all of a model or nothing
    session = timed(lambda: list(request.infer(workload.feeds).to_tuple()), whole)
    if not workload.is_profiled:
        return session
    counted = _compile(device, workload, PERF_COUNT=True)  # counting takes time, so it gets a model of its own
    for _ in range(_PROFILED_RUNS):
        counted.infer(workload.feeds)
    times = {Kernel(each.node_name, each.node_type): each.real_time.total_seconds() for each in counted.profiling_info}
    return session._replace(profile=Profile(times))
