"""onnxruntime with its optimisations on, and any of its execution providers."""

import json
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from layoutopt.runtimes.protocol import Kernel, Offload, Profile, Reason, RunFailure, Runtime, Session, Workload, timed
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.runtimes.unoptimised import FATAL_ONLY

SPELLINGS = ("onnxruntime", "onnxruntime:PROVIDER")
CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_PROFILED_RUNS = 3


def runtime(detail: str) -> Runtime:
    name, provider = f"onnxruntime:{detail}".rstrip(":"), detail or CPU
    load, start = partial(_load, provider), partial(_find_provider, provider)
    return Runtime(name, load, start, may_use_halves=not is_spelled(provider, CPU), has_profile=True)


def is_spelled(spelling: str, provider: str) -> bool:
    """`cuda` stands for CUDAExecutionProvider."""
    return provider.lower() in (spelling.lower(), f"{spelling.lower()}executionprovider")


def _find_provider(spelling: str) -> str:
    onnxruntime = import_onnxruntime()
    installed: list[str] = onnxruntime.get_available_providers()
    provider = next((provider for provider in installed if is_spelled(spelling, provider)), None)
    if provider is None:
        raise ValueError(f"it has no execution provider `{spelling}`; choose one of {', '.join(installed)}")
    if provider in (CUDA, TENSORRT) and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()  # finds CUDA and cuDNN where pip has put them
    return provider


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    return options


def _load(spelling: str, workload: Workload) -> Session:
    provider = _find_provider(spelling)
    providers = [provider, CUDA] if provider == TENSORRT else [provider]  # CUDA takes the rest
    return load_with(provider, lambda _: providers, workload)


def load_with(provider: str, attach: Callable[[Any], list[Any] | None], workload: Workload) -> Session:
    """`attach` gives the session's providers, or adds a plugin to the options that it is handed."""
    options = session_options()
    options.enable_profiling = workload.is_profiled or provider != CPU
    options.profile_file_prefix = str(workload.folder / "profile")
    providers = attach(options)
    session = import_onnxruntime().InferenceSession(str(workload.model), options, providers, enable_fallback=False)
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
