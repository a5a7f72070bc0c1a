"""Counts a graph's Transposes, the bytes that they move, and its nodes."""

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutopt.choice.prices import bytes_moved
from layoutopt.errors import ModelError
from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph, Node
from layoutopt.prepare.functions import inline
from layoutopt.report.reasons import Remaining, Wrapper, entry_for, title_of
from layoutopt.shapes import infer
from layoutopt.targets.channels_last import DOMAIN as CHANNELS_LAST

_WRAPS = "it wraps {}, and a channels-last runtime cancels it against its own"


@dataclass(frozen=True)
class Figures:
    transposes: int
    bytes: int
    """What the Transposes write in one run, at the sample sizes."""
    nodes: int
    wrapper_transposes: int = 0
    """Those among them that stand around an inlined channels-last operator, for the runtime to cancel."""
    wrapper_bytes: int = 0


class Measurement(NamedTuple):
    figures: Figures
    unexplained: list[Remaining]
    """The Transposes that were not the solver's to place: wrappers, and those inside the model's functions."""


def measure(graph: Graph, wrappers: Mapping[str, Node] | None = None) -> Measurement:
    """`wrappers` has the operator that each wrapper stands around, by the name of the wrapper's result."""
    moved = bytes_moved(graph)
    around = [
        entry_for(node, size, _WRAPS.format(title_of(operator)), Wrapper)
        for node, size in moved.items()
        if (operator := (wrappers or {}).get(node.result.name))
    ]
    hidden = _inside_functions(graph)
    figures = Figures(
        transposes=len(moved) + len(hidden),
        bytes=sum(moved.values()) + sum(entry.bytes for entry in hidden),
        nodes=sum(len(scope.nodes) for scope in graph.main.scopes()),
        wrapper_transposes=len(around),
        wrapper_bytes=sum(entry.bytes for entry in around),
    )
    return Measurement(figures, around + hidden)


def _inside_functions(graph: Graph) -> list[Remaining]:
    """Each counts once, with the bytes of all its calls. Those of channels-last functions stand for the hardware."""
    functions = copy.deepcopy([function for function in graph.functions if function.domain != CHANNELS_LAST])
    found = [
        (f, node) for f in functions for node in nested_nodes(f.node) if node.op_type == "Transpose" and node.input
    ]
    if not found:
        return []
    for index, (_, node) in enumerate(found):
        node.doc_string = f"counted as {index}"
    sizes: Counter[str] = Counter()
    try:
        expanded = inline(replace(graph, functions=functions), lambda function: True)
        infer(expanded)
        for transpose, size in bytes_moved(expanded).items():
            sizes[transpose.proto.doc_string if transpose.proto else ""] += size
    except ModelError:
        pass  # the count is still right
    return [
        Remaining(
            node.input[0],
            tuple(axis for attribute in node.attribute for axis in attribute.ints),
            sizes[node.doc_string],
            f"it is inside the function `{function.name}`, which only --inline opens",
        )
        for function, node in found
    ]
