"""What Qualcomm's compiler makes of a model for a Hexagon NPU, in float16.

No device takes part: cycles are the compiler's estimates, and values are those of Qualcomm's emulator.
"""

import os
import re
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from layoutopt.chips.qualcomm import cost, provider, reports
from layoutopt.runtimes.kinds.onnxruntime import session_options
from layoutopt.runtimes.protocol import Floats, Offload, Profile, RunFailure, Runtime, Session, Workload
from layoutopt.runtimes.telemetry import import_onnxruntime


class Chip(NamedTuple):
    soc_model: int
    hexagon: int | None


CHIPS = {
    **{"v73": Chip(52, 73), "v81": Chip(72, 81)},
    **{"sm8550": Chip(43, 73), "sm8650": Chip(57, 75), "sm8750": Chip(69, 79), "sm8850": Chip(87, 81)},
    **dict.fromkeys(["x-elite", "x-plus", "sc8380xp"], Chip(60, 73)),
    **dict.fromkeys(["x2-elite", "sc8480xp"], Chip(88, 81)),
}
ESTIMATED = {"v73": "SA8255", "v81": "SA8797"}
"""Automotive chips, the only kind for which the compiler makes estimates."""
SPELLINGS = (*(f"qnn:{name}" for name in CHIPS), "qnn:soc=NUMBER")
FOR_ANY_RUNTIME = ("qnn",)
"""It is channels-last and needs no functions, which other runtimes may like too."""
FLOATS = Floats(largest=131008)
"""The exponent that float16 keeps for infinity is an ordinary one here."""


def chip_called(name: str) -> Chip | None:
    if number := re.fullmatch(r"soc *= *([0-9]{1,5})", name):
        return next((chip for chip in CHIPS.values() if chip.soc_model == int(number[1])), Chip(int(number[1]), None))
    return CHIPS.get(name)


def runtime(detail: str) -> Runtime | None:
    name = detail.lower().replace("_", "-")
    if not (chip := chip_called(name)):
        return None
    nearest = min(ESTIMATED, key=lambda other: abs((CHIPS[other].hexagon or 0) - (chip.hexagon or 0)))
    borrowed = f"the compiler has no cycles for {name}, so these are of the nearest chip that has: {nearest}"
    return Runtime(
        f"qnn:{name}",
        partial(_load, chip, CHIPS[nearest]),
        provider.devices,
        package="onnxruntime_qnn",
        unit="cycles",
        method="estimate",
        targets=("qnn",),
        floats=FLOATS,
        has_profile=True,
        floor=cost.floor,
        needs_fixed_sizes=True,
        notes=() if chip == CHIPS[nearest] else (f"{borrowed} ({ESTIMATED[nearest]})",),
    )


def _load(chip: Chip, nearest: Chip, workload: Workload) -> Session:
    folder = workload.folder / "compiled"
    session, nodes = _compile(chip, workload, folder)
    compute = partial(session.run, None)
    on_cpu = [node for node in nodes if node.op_type != "EPContext"]
    refused = reports.reasons_for(on_cpu, folder) if workload.is_profiled else None
    if not (partitions := len(nodes) - len(on_cpu)) or not workload.needs_cost:
        return Session(_nothing_is_taken, None, Offload(len(on_cpu), partitions), Profile(None, refused), compute)
    if chip != nearest:
        _, nodes = _compile(nearest, workload, folder := workload.folder / "estimated")
    figures = reports.reports_in((folder / "profile.csv").read_text().splitlines())
    if sum(reports.CYCLES in report for report in figures) != sum(node.op_type == "EPContext" for node in nodes):
        raise ValueError("the compiler does not estimate each of its partitions")
    total = sum(figures, Counter[str]())
    profile = Profile(reports.cycles_by_node(folder) if workload.is_profiled else None, refused)
    offload = Offload(len(on_cpu), partitions, total[reports.UNCOSTED])
    return Session(lambda: total[reports.CYCLES], None, offload, profile, compute)


def _nothing_is_taken() -> float:
    raise RunFailure("has no cycles, as the NPU takes none of its nodes")


def _compile(chip: Chip, workload: Workload, folder: Path) -> tuple[Any, list[onnx.NodeProto]]:
    """The session, and the compiled model's nodes: one for each partition, and those that stay on the CPU."""
    folder.mkdir(exist_ok=True)
    context, options = folder / "context.onnx", session_options()
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", str(context))
    settings = {"soc_model": chip.soc_model, "htp_arch": chip.hexagon, "profiling_file_path": folder / "profile.csv"}
    settings["enable_htp_fp16_precision"] = 1
    tracing = {"profiling_level": "optrace", "enable_framework_op_trace": 1, "framework_op_trace_dir": folder}
    provider.add_plugin(options, **settings, **(tracing if workload.is_profiled else {"profiling_level": "basic"}))
    before = Path.cwd()
    try:
        os.chdir(folder)  # the names of the timeline go to the working directory
        session = import_onnxruntime().InferenceSession(str(workload.model), options, enable_fallback=False)
    finally:
        os.chdir(before)
    return session, nodes_of(context if context.exists() else workload.model)


def nodes_of(compiled: Path) -> list[onnx.NodeProto]:
    """Without what only quantises an input or dequantises an output, which the provider does itself on purpose."""
    graph = onnx.load(compiled, "protobuf", load_external_data=False).graph
    inputs, outputs = ({port.name for port in ports} for ports in (graph.input, graph.output))

    def is_at_the_edge(node: onnx.NodeProto) -> bool:
        if node.op_type == "QuantizeLinear":
            return node.input[0] in inputs
        return node.op_type == "DequantizeLinear" and node.output[0] in outputs

    return [node for node in graph.node if node.op_type != "Constant" and not is_at_the_edge(node)]
