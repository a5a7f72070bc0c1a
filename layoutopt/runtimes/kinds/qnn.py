"""The cycles that Qualcomm's compiler estimates for a Hexagon NPU, in float16. Nothing runs."""

import csv
from collections import Counter
from collections.abc import Iterable
from functools import cache, partial
from typing import Any

from layoutopt.runtimes.kinds.onnxruntime import session_options
from layoutopt.runtimes.protocol import Offload, Runtime, Session, Workload
from layoutopt.runtimes.telemetry import import_onnxruntime

SOC_MODELS = {"v73": "52", "v81": "72"}
"""The automotive SA8255 and SA8797, the only kind of chip for which the compiler makes estimates."""
SPELLINGS = tuple(f"qnn:{chip}" for chip in SOC_MODELS)
_CYCLES = "Simulated (Accelerator exec cycles)"
_UNCOSTED = "Missing Ops (Number of Ops with no Costs associated)"


def runtime(detail: str) -> Runtime | None:
    if (chip := detail.lower()) not in SOC_MODELS:
        return None
    return Runtime(f"qnn:{chip}", partial(_load, chip), _devices, "onnxruntime_qnn", "cycles", "estimate", ("qnn",))


@cache
def _devices() -> list[Any]:
    onnxruntime = import_onnxruntime()
    import onnxruntime_qnn as plugin

    onnxruntime.register_execution_provider_library(plugin.get_ep_name(), plugin.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]


def _load(chip: str, workload: Workload) -> Session:
    import onnx
    import onnxruntime_qnn as plugin

    context, profile = workload.folder / "context.onnx", workload.folder / "profile.csv"
    options = session_options()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(context))
    settings = {
        "backend_path": plugin.get_qnn_htp_path(),
        "htp_arch": chip.removeprefix("v"),
        "soc_model": SOC_MODELS[chip],
        "enable_htp_fp16_precision": "1",
        "profiling_level": "basic",
        "profiling_file_path": str(profile),
    }
    options.add_provider_for_devices(_devices(), settings)
    import_onnxruntime().InferenceSession(str(workload.model), options, enable_fallback=False)

    nodes = onnx.load(context, load_external_data=False).graph.node if context.exists() else []
    partitions = sum(node.op_type == "EPContext" for node in nodes)
    if not partitions:
        raise ValueError("the NPU takes none of its nodes; if it has symbolic sizes, optimise it with --fix-shapes")
    reports = reports_in(profile.read_text().splitlines() if profile.exists() else ())
    if len(reports) != partitions or not all(_CYCLES in report for report in reports):
        raise ValueError("the compiler does not estimate each of its partitions")
    total = sum(reports, Counter[str]())
    return Session(lambda: total[_CYCLES], None, Offload(len(nodes) - partitions, partitions, total[_UNCOSTED]))


def reports_in(profile: Iterable[str]) -> list[Counter[str]]:
    """The figures of each partition. The compiler repeats a report before it writes the next."""
    reports: list[Counter[str]] = []
    for row in csv.DictReader(profile):
        if row["Message"] == "FINALIZE":
            reports.append(Counter())
        if reports and row["Event Identifier"] in (_CYCLES, _UNCOSTED):
            reports[-1][row["Event Identifier"]] += int(row["Time"])
    return reports[::2]
