"""Finds the nodes that a chip gets wrong, and why."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from layoutopt.checking.bench import Bench
from layoutopt.checking.editing import for_the_chip, makers
from layoutopt.checking.narrowing import fewest
from layoutopt.checking.regions import kept_on_cpu
from layoutopt.checking.rounding import Edge, imitating
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.writing import write
from layoutopt.report.faults import ENOUGH_DB, FAIR_DB, LOSS_DB, Cause, Fault
from layoutopt.report.nodes import place_of
from layoutopt.runtimes.noise import STANDS_FOR_INFINITY
from layoutopt.runtimes.reference import RunError

log = logging.getLogger(__name__)
_FEW_EDGES = 64


class Diagnosis(NamedTuple):
    fault: Fault
    nodes: list[Node]
    """With these on the CPU, it is gone."""
    tensors: Sequence[Value] = ()
    """Those that do not fit the chip's numbers."""
    peaks: dict[Value, float] | None = None


def diagnose(graph: Graph, bench: Bench) -> Diagnosis | None:
    return blame_the_numbers(graph, bench) or blame_kernels(graph, bench, ())


def blame_the_numbers(graph: Graph, bench: Bench, *, range_only: bool = False) -> Diagnosis | None:
    """None if the chip's numbers alone, as imitated on the CPU, explain no loss; or if their range alone does not."""
    log.info("looking for values that do not fit the chip's numbers")
    with suppress(RunError), imitating(graph, bench.floats) as imitation:
        runs = [(feeds, imitation.exact(feeds)) for feeds, _ in bench.trials]

        def reaches(goal: float, spared: Sequence[Edge], but: Cause | None = None) -> bool:
            return all(imitation.snr(feeds, exact, spared, but) >= goal for feeds, exact in runs)

        # A deep model loses a little everywhere, and to make up for that would take most of it.
        suspects = sorted(imitation.edges, key=lambda edge: -_oddity(imitation.peaks[edge.value]))
        goal = LOSS_DB + (ENOUGH_DB if reaches(ENOUGH_DB + LOSS_DB, suspects[:_FEW_EDGES]) else FAIR_DB)
        if reaches(goal, ()) or (range_only and not reaches(goal, suspects, Cause.DIGITS)):
            return None
        edges = fewest(suspects, lambda spared: reaches(goal, spared), bench.effort)
        cause = next((way for way in (Cause.OVERFLOW, Cause.UNDERFLOW) if not reaches(goal, edges, way)), Cause.DIGITS)
        for feeds in bench.all_feeds():  # Scaling must suit them too.
            imitation.exact(feeds)
        maker = makers(graph)
        ends = {node for edge in edges for node in (maker.get(edge.value), edge.reader)}
        nodes = [node for node in for_the_chip(graph) if node in ends]
        return Diagnosis(Fault(place_of(nodes[0]), cause), nodes, [edge.value for edge in edges], imitation.peaks)
    return None


def _oddity(peak: float) -> float:
    """Octaves away from 1. A mask is far away, but seldom does harm."""
    return abs(math.log2(peak)) if 0 < peak < STANDS_FOR_INFINITY else 0


def blame_kernels(graph: Graph, bench: Bench, known: Sequence[Node], most: int | None = None) -> Diagnosis | None:
    """Asks the emulator, with the `known` nodes on the CPU already. None unless `most` nodes or fewer are to blame."""

    def suffice(nodes: Sequence[Node]) -> bool:
        log.info("looking for the kernels that the chip gets wrong")
        trial = bench.run("a trial", write(kept_on_cpu(graph, [*known, *nodes])))
        return trial.snr is not None and trial.snr >= FAIR_DB + LOSS_DB

    others = [node for node in for_the_chip(graph) if node not in known]
    kinds, made = Counter(node.op_type for node in others), {value for node in known for value in node.outputs}
    # What is common in a model is well tried on the chip. Its own kind shares a kernel's fault, and so stays together.
    suspects = sorted(others, key=lambda node: (made.isdisjoint(node.inputs), kinds[node.op_type], node.op_type))[:most]
    if bench.effort.left <= 0 or not suspects or not suffice(suspects):
        return None
    blamed = set(fewest(suspects, suffice, bench.effort))
    if bench.effort.left <= 0 and len(blamed) == len(suspects) > 1:
        return None
    nodes = [node for node in others if node in blamed]
    return Diagnosis(Fault(place_of(nodes[0]), Cause.KERNEL), nodes)
