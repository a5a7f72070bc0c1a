"""onnxruntime with its optimisations on, and any of its execution providers."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

from layoutopt.runtimes.protocol import Job, Placement, Session
from layoutopt.runtimes.timing import Timed

CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4


def find_provider(spelling: str) -> str:
    """`cuda` stands for CUDAExecutionProvider."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    installed: list[str] = onnxruntime.get_available_providers()
    for provider in installed:
        if provider.lower() in (spelling.lower(), f"{spelling.lower()}executionprovider"):
            return provider
    raise ValueError(f"it has no execution provider `{spelling}`; choose one of {', '.join(installed)}")


def session_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    return options


def load(spelling: str, job: Job) -> Session:
    import onnxruntime

    provider, options = find_provider(spelling), session_options()
    options.enable_profiling = provider != CPU
    options.profile_file_prefix = str(job.folder / "profile")
    session = onnxruntime.InferenceSession(str(job.model), options, providers=[provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise ValueError(f"{provider} does not start, so all would run on the CPU")

    def run() -> list[Any]:
        return list(session.run(job.outputs, job.feeds))

    if provider == CPU:
        return Timed(run)
    run()
    return Timed(run, placement_in(json.loads(Path(session.end_profiling()).read_bytes())))


def placement_in(profile: list[dict[str, Any]]) -> Placement:
    """A partition is a stretch of kernels that the CPU does not interrupt."""
    kernels = {event["name"]: event["args"]["provider"] for event in profile if "provider" in event.get("args", ())}
    on_cpu = [provider == CPU for provider in kernels.values()]
    return Placement(sum(on_cpu), sum(not is_cpu for is_cpu, _ in groupby(on_cpu)))
