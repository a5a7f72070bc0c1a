"""Finds the node at which a model stops compiling."""

import logging
from bisect import bisect_left

from layoutopt.graph.cutting import cut_out
from layoutopt.graph.model import Node
from layoutopt.graph.writing import write
from layoutopt.report.nodes import Place, place_of
from layoutopt.runtimes.protocol import Runtime
from layoutopt.search.arena import Arena, Entrant
from layoutopt.search.effort import Effort

log = logging.getLogger(__name__)


def blame(entrant: Entrant, arena: Arena, effort: Effort) -> None:
    """Adds the node to the entrant's problem: the one that the runtime names, or else the one found by cutting."""
    legend = entrant.legend
    if not (legend and entrant.problem and entrant.cost is None and entrant.offload is None):
        return
    if entrant.problem.startswith("takes over"):
        return
    node = legend.node_in(entrant.problem)
    if node is None and arena.runtime.method == "estimate":  # any other would need data for the cut
        node = _by_cutting(entrant, arena, effort)
    if node:
        entrant.fails_at = place_of(legend.users_node(node))
        entrant.problem = _in_plain_words(entrant.fails_at, entrant.problem, arena.runtime)
    elif arena.runtime.method == "estimate":
        entrant.problem += f"; `optimize --target {arena.runtime.targets[0]}` writes a model as this compiler takes it"


def _in_plain_words(place: Place, problem: str, runtime: Runtime) -> str:
    """The runtime's own words come last, for a report to its makers."""
    advice = "write that layer another way in the model's code"
    if runtime.method == "estimate":
        advice = f"`optimize --target {runtime.targets[0]}` rewrites most such nodes; if it made this file, {advice}"
    cause = "The runtime cannot take this operator at these sizes or attributes"
    return f"fails at {place.with_its_shape()}. {cause}: {advice}. In the runtime's words, it {problem}"


def _by_cutting(entrant: Entrant, arena: Arena, effort: Effort) -> Node | None:
    """The last node of the shortest beginning that fails."""
    assert entrant.legend
    graph = entrant.legend.graph
    nodes = [node for node in graph.main.nodes if any(value and value.varies for value in node.outputs)]

    def fails(last: int, start: int = 0) -> bool:
        if effort.left < 0:
            raise TimeoutError
        log.info("looking for the node at which %s fails", entrant.name)
        trial = arena.try_out(write(cut_out(graph, nodes[start : last + 1])))
        return trial.cost is None and trial.offload is None

    try:
        first = bisect_left(range(len(nodes)), True, key=fails)
        if first == 0 and nodes[1:] and fails(len(nodes) - 1, start=len(nodes) - 1):
            return None  # no node is at fault, but the whole, as by its opset
    except TimeoutError:
        entrant.problem = f"{entrant.problem}; a larger --effort would find the node"
        return None
    return nodes[first] if first < len(nodes) else None
