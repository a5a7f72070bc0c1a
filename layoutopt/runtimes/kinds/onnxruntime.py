"""onnxruntime with its optimisations on, and any of its execution providers."""

import json
from functools import cache, partial
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

from layoutopt.runtimes.protocol import Kernel, Offload, Profile, Reason, RunFailure, Runtime, Session, Workload, timed
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.runtimes.unoptimised import FATAL_ONLY

SPELLINGS = ("onnxruntime", "onnxruntime:PROVIDER")
CPU, CUDA, TENSORRT, QNN = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt", "QNN"))
_PROFILED_RUNS = 3


def runtime(detail: str) -> Runtime:
    name, provider = f"onnxruntime:{detail}".rstrip(":"), detail or CPU
    is_qnn = _is_spelled(provider, QNN)
    return Runtime(
        name,
        partial(_load, provider),
        partial(_find_provider, provider),
        targets=("qnn",) if is_qnn else Runtime.targets,
        may_use_halves=not _is_spelled(provider, CPU),
        has_profile=True,
        needs_fixed_sizes=is_qnn,
    )


def _is_spelled(spelling: str, provider: str) -> bool:
    """`cuda` stands for CUDAExecutionProvider."""
    return provider.lower() in (spelling.lower(), f"{spelling.lower()}executionprovider")


def _find_provider(spelling: str) -> str:
    onnxruntime = import_onnxruntime()
    installed: list[str] = onnxruntime.get_available_providers()
    if _is_spelled(spelling, QNN) and QNN not in installed and qnn_devices():
        return QNN
    provider = next((provider for provider in installed if _is_spelled(spelling, provider)), None)
    if provider is None:
        raise ValueError(f"it has no execution provider `{spelling}`; choose one of {', '.join(installed)}")
    if provider in (CUDA, TENSORRT) and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip has put them
    return provider


@cache
def qnn_devices() -> list[Any]:
    """Qualcomm's provider is a plugin, which has to be registered. No devices, if that is not installed."""
    onnxruntime = import_onnxruntime()
    if find_spec("onnxruntime_qnn") is None:
        return []
    import onnxruntime_qnn as plugin

    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def add_qnn(options: Any, **settings: object) -> None:
    import onnxruntime_qnn as plugin

    settings |= {"backend_path": plugin.get_qnn_htp_path()}
    options.add_provider_for_devices(qnn_devices(), {key: str(value) for key, value in settings.items() if value})


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    return options


def _open(provider: str, workload: Workload) -> Any:
    options = session_options()
    options.enable_profiling = workload.is_profiled or provider != CPU
    options.profile_file_prefix = str(workload.folder / "profile")
    providers: list[Any] | None = [provider, CUDA] if provider == TENSORRT else [provider]  # CUDA takes the rest
    if provider == QNN and qnn_devices():
        providers = add_qnn(options)  # type: ignore[func-returns-value]
    elif provider == QNN:  # built into onnxruntime
        providers = [(QNN, {"backend_type": "htp"})]
    return import_onnxruntime().InferenceSession(str(workload.model), options, providers, enable_fallback=False)


def _load(spelling: str, workload: Workload) -> Session:
    session = _open(provider := _find_provider(spelling), workload)
    run = partial(session.run, workload.outputs, workload.feeds)
    if provider == CPU and not workload.is_profiled:
        return timed(run)
    for _ in range(_PROFILED_RUNS):
        timed(run)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    offload = None if provider == CPU else offload_in(events)
    if offload and not offload.partitions:
        raise RunFailure(f"does not run there: {provider} takes none of its nodes, so all would run on the CPU")
    return timed(run, offload)._replace(profile=profile_in(events, provider))


def _kernels(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [event for event in events if "provider" in event.get("args", ())]


def offload_in(events: list[dict[str, Any]]) -> Offload:
    """A partition is a stretch of kernels that the CPU does not interrupt."""
    on_cpu = {event["name"]: event["args"]["provider"] == CPU for event in _kernels(events)}.values()
    return Offload(sum(on_cpu), sum(not is_cpu for is_cpu, _ in groupby(on_cpu)))


def profile_in(events: list[dict[str, Any]], provider: str) -> Profile:
    """Each kernel counts with its last run, as the first ones warm up."""
    last = {Kernel(e["name"].removesuffix("_kernel_time"), e["args"]["op_name"]): e for e in _kernels(events)}
    reason = Reason(f"{provider} does not take it", "see that provider's list of operators")
    refused = {kernel: reason for kernel, event in last.items() if event["args"]["provider"] == CPU != provider}
    return Profile({kernel: max(event["dur"], 1) for kernel, event in last.items()}, refused)
