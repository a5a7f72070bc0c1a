"""onnxruntime with its optimisations on, and any of its execution providers."""

import json
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from layoutopt.runtimes.protocol import Offload, RunFailure, Runtime, Session, Workload, timed
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.runtimes.unoptimised import FATAL_ONLY

SPELLINGS = ("onnxruntime", "onnxruntime:PROVIDER")
CPU = "CPUExecutionProvider"


def runtime(detail: str) -> Runtime:
    name, provider = f"onnxruntime:{detail}".rstrip(":"), detail or CPU
    is_cpu = provider.lower() in ("cpu", CPU.lower())
    return Runtime(name, partial(_load, provider), partial(_find_provider, provider), may_use_halves=not is_cpu)


def _find_provider(spelling: str) -> str:
    """`cuda` stands for CUDAExecutionProvider."""
    installed: list[str] = import_onnxruntime().get_available_providers()
    for provider in installed:
        if provider.lower() in (spelling.lower(), f"{spelling.lower()}executionprovider"):
            return provider
    raise ValueError(f"it has no execution provider `{spelling}`; choose one of {', '.join(installed)}")


def session_options() -> Any:
    options = import_onnxruntime().SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = FATAL_ONLY, 1
    return options


def _load(spelling: str, workload: Workload) -> Session:
    provider, options = _find_provider(spelling), session_options()
    options.enable_profiling = provider != CPU
    options.profile_file_prefix = str(workload.folder / "profile")
    session = import_onnxruntime().InferenceSession(str(workload.model), options, [provider], enable_fallback=False)
    run = partial(session.run, workload.outputs, workload.feeds)
    if provider == CPU:
        return timed(run)
    timed(run)
    offload = offload_in(json.loads(Path(session.end_profiling()).read_bytes()))
    if not offload.partitions:
        raise RunFailure(f"does not run there: {provider} takes none of its nodes, so all would run on the CPU")
    return timed(run, offload)


def offload_in(profile: list[dict[str, Any]]) -> Offload:
    """A partition is a stretch of kernels that the CPU does not interrupt."""
    kernels = {event["name"]: event["args"]["provider"] for event in profile if "provider" in event.get("args", ())}
    on_cpu = [provider == CPU for provider in kernels.values()]
    return Offload(sum(on_cpu), sum(not is_cpu for is_cpu, _ in groupby(on_cpu)))
