"""Reads what Qualcomm's compiler leaves in its folder: estimates, a simulated timeline, and why it refuses nodes."""

import csv
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx

from layoutopt.runtimes.protocol import Kernel, Reason

CYCLES = "Simulated (Accelerator exec cycles)"
UNCOSTED = "Missing Ops (Number of Ops with no Costs associated)"
_EVENT = re.compile(r'"name":"([^"]*)","ph":"X","tid":(\d+),"pid":\d+,"ts":(\d+),"dur":(\d+),"args":\{"id":"(0x\w+)"')
_PARTITION = re.compile(r"QNNExecutionProvider_\w+?_\d+_\d+_\d+")
_REWRITE = "`optimize --target qnn` writes an exact form where there is one; else replace it in the model's code"
_PLAIN_WORDS = {
    "dynamic|cannot get shape": Reason("its sizes are not fixed", "fix them with `optimize --fix-shapes`"),
    "no op ?builder|unsupported op|not (yet )?(supported|registered) (by|in)": Reason(
        "the NPU has no such operator", _REWRITE
    ),
    "validat": Reason("the NPU has no kernel for these types, ranks or attributes", _REWRITE),
}
_BESIDE = Reason("it is left beside nodes that the NPU refuses", "it follows once those are mended")


class _Event(NamedTuple):
    kind: str
    unit: int
    start: int
    end: int
    node: str


def reports_in(profile: Iterable[str]) -> list[Counter[str]]:
    """The figures of each partition. The compiler repeats a report before it writes the next."""
    reports: list[Counter[str]] = []
    for row in csv.DictReader(profile):
        if row["Message"] == "FINALIZE":
            reports.append(Counter())
        if reports and row["Event Identifier"] in (CYCLES, UNCOSTED):
            # From 2**31 on it writes a negative number as an unsigned one. Whole turns of 2**32 are lost.
            turns, count = divmod(int(row["Time"]), 2**32)
            reports[-1][row["Event Identifier"]] += count
            reports[-1][UNCOSTED] += turns > 0  # which marks the estimate as doubtful
    return reports[::2]


def cycles_by_node(folder: Path) -> dict[Kernel, float]:
    """Kernels overlap, so each moment is shared among those that run in it."""
    graphs = json.loads((folder / "qnn_op_trace.json").read_bytes())["subgraph_traces"]
    op_types = {op["dst_name"]: op["dst_qnn_op_type"] for graph in graphs for op in graph["op_mappings"]}
    cycles: defaultdict[Kernel, float] = defaultdict(float)
    for events in _timelines(folder):
        running, before = set[_Event](), 0
        for now, event in sorted((moment, each) for each in events for moment in (each.start, each.end)):
            for other in running:
                kernel = Kernel(other.node, op_types.get(other.node, "input and output"))
                cycles[kernel] += (now - before) / len(running)
            running, before = running ^ {event}, now
    return cycles


def _timelines(folder: Path) -> Iterator[set[_Event]]:
    """Each partition numbers its nodes anew. Its name follows its timeline, which may be written twice."""
    texts = (folder / "profile_qnn.log").read_text("latin1").split("traceEvents")[1:]
    for partition, text in {found[0]: text for text in texts if (found := _PARTITION.search(text))}.items():
        schematic = (folder / f"{partition}_schematic.bin").read_text("latin1")
        table = schematic.partition("qnn_name_translations = {")[2].partition("\n}")[0]
        names = {int(key, 16): name for key, name in re.findall(r"(0x\w+): '(.*)'", table)}
        yield {
            _Event(kind, int(unit), int(start), int(start) + int(length), names.get(int(key, 16) & 0xFFFFFFFF, "DMA"))
            for kind, unit, start, length, key in _EVENT.findall(text)
            if int(length)
        }


def reasons_for(on_cpu: Iterable[onnx.NodeProto], folder: Path) -> dict[Kernel, Reason]:
    trace = folder / "qnn_op_trace.json"
    refused = json.loads(trace.read_bytes())["unsupported_nodes"] if trace.exists() else []
    said = {entry["node_name"]: in_plain_words(entry["reason"]) for entry in refused}
    return {Kernel(node.name or node.output[0], node.op_type): said.get(node.name, _BESIDE) for node in on_cpu}


def in_plain_words(message: str) -> Reason:
    text = " ".join(re.sub(r"\S+\.(cc|h):\d+ \S*", "", message).split()).rstrip(".")
    known = (reason for words, reason in _PLAIN_WORDS.items() if re.search(words, text, re.IGNORECASE))
    return next(known, Reason(f'the compiler says "{text}"', _REWRITE))
