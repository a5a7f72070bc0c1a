"""Mends a model that real data takes out of the chip's numbers."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from layoutopt.checking.bench import Bench
from layoutopt.checking.candidates import RESULT
from layoutopt.checking.diagnosis import Diagnosis, blame_kernels, blame_the_numbers
from layoutopt.checking.editing import for_the_chip
from layoutopt.checking.regions import kept_on_cpu
from layoutopt.checking.scaling import scaled
from layoutopt.files import Draft
from layoutopt.graph.dtypes import sample_bytes
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.writing import write
from layoutopt.report.faults import ENOUGH_DB, FAIR_DB, LOSS_DB, Cause, Fault, Repair
from layoutopt.report.nodes import place_of
from layoutopt.search.arena import Entrant

log = logging.getLogger(__name__)
_HEADROOMS = (8, 4)
"""Octaves that stay free above the samples' peaks, for louder data. Fewer leave more for small values."""
_USABLE_DB, _FEW_NODES, _SMALL_SHARE = 20, 16, 0.05
"""A model that is right to one digit gives only a small region to the CPU."""


class Mended(NamedTuple):
    draft: Draft
    entrant: Entrant
    repair: Repair

    @property
    def snr(self) -> float:
        return -math.inf if self.entrant.snr is None else self.entrant.snr


def repair(graph: Graph, snr: float, bench: Bench) -> tuple[Mended | None, Fault | None]:
    """`snr` is the graph's on the chip. Scaling comes first, and the CPU only for what would else be wrong."""
    numbers = blame_the_numbers(graph, bench, range_only=snr >= FAIR_DB)
    fault, start = numbers and numbers.fault, None
    best: Mended | None = None
    for candidate in _scalings(graph, numbers, bench):
        assert fault
        mended, start = _tried(candidate, (), bench, Repair(fault, is_scaled=True)), start or candidate
        best = mended if mended.snr >= (best.snr if best else snr) + LOSS_DB else best
        if mended.snr >= ENOUGH_DB:
            break
    if max(snr, best.snr if best else snr) >= FAIR_DB:
        return best, fault
    size = len(for_the_chip(graph))
    most = size if snr < _USABLE_DB else max(_FEW_NODES, int(_SMALL_SHARE * size))
    options = [(graph, numbers), *([(start, blame_the_numbers(start, bench))] if start else [])]
    for base, found in sorted(options, key=lambda option: _work(option[1].nodes) if option[1] else math.inf):
        nodes, fault = found.nodes if found else [], fault or (found and found.fault)
        if len(nodes) > most:
            continue
        if fault and nodes and (mended := _tried(base, nodes, bench, Repair(fault, base is start))).snr >= FAIR_DB:
            return mended, fault
        if kernels := blame_kernels(base, bench, nodes, most):
            fault = fault or kernels.fault
            return _tried(base, [*nodes, *kernels.nodes], bench, Repair(fault, base is start)), fault
    return best, fault


def _scalings(graph: Graph, numbers: Diagnosis | None, bench: Bench) -> Iterator[Graph]:
    if numbers and numbers.peaks and numbers.fault.cause is not Cause.DIGITS:
        levels = (round(math.log2(bench.floats.largest)) - headroom for headroom in _HEADROOMS)
        yield from filter(None, (scaled(graph, numbers.peaks, numbers.tensors, level) for level in levels))


def _tried(graph: Graph, on_cpu: Sequence[Node], bench: Bench, how: Repair) -> Mended:
    log.info("trying a repair: %s", "float32 on the CPU" if on_cpu else "scaling")
    mended = kept_on_cpu(graph, on_cpu)
    entrant = bench.run(RESULT, draft := write(mended))
    if entrant.offload:  # A Loop counts as the nodes in it.
        hidden = len(graph.main.nodes) - len(mended.main.nodes)
        entrant.offload = entrant.offload._replace(on_cpu=entrant.offload.on_cpu + hidden)
    places = {(place.name, place.op_type): place for place in map(place_of, on_cpu)}
    return Mended(draft, entrant, replace(how, on_cpu=tuple(places.values()), bytes_on_cpu=_work(on_cpu)))


def _work(nodes: Sequence[Node]) -> int:
    """The bytes that they read and write."""
    return sum(sample_bytes(value) for node in nodes for value in (*node.inputs, *node.outputs) if value)
