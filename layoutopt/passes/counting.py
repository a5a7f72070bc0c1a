"""Counts the Transposes, the bytes that they move and the nodes, and asks why each Transpose stays."""

import copy
from collections import Counter
from dataclasses import replace

from layoutopt.choice.prices import bytes_moved
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.errors import ModelError
from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph
from layoutopt.passes.functions import inline
from layoutopt.passes.runner import Work
from layoutopt.report.figures import Figures
from layoutopt.report.reasons import Remaining, Wrapper, account_for, entry_for, title_of
from layoutopt.rules.registry import Rules
from layoutopt.shapes import infer

_WRAPS = "it stands beside {}, where a channels-last runtime puts the opposite one, and cancels both"


def count_before(work: Work) -> None:
    work.tally.before, _ = _count(work)


def give_reasons(work: Work) -> None:
    assert work.plan
    work.tally.remaining, work.tally.suspects = account_for(work.plan.network)


def count_after(work: Work) -> None:
    tally = work.tally
    tally.after, others = _count(work)
    tally.remaining = sorted([*tally.remaining, *others], key=lambda entry: -entry.bytes)
    tally.offered.update(tally.forms)


def _count(work: Work) -> tuple[Figures, list[Remaining]]:
    """Also lists the Transposes that were not the solver's to place: wrappers, and those inside functions."""
    graph = work.graph
    moved = bytes_moved(graph)
    around = [
        entry_for(node, size, _WRAPS.format(title_of(operator)), Wrapper, operator)
        for node, size in moved.items()
        if (operator := work.wrappers.get(node.result.name))
    ]
    hidden = _inside_functions(graph, work.options.rules)
    figures = Figures(
        transposes=len(moved) + len(hidden),
        bytes=sum(moved.values()) + sum(entry.bytes for entry in hidden),
        nodes=sum(len(scope.nodes) for scope in graph.main.scopes()),
        wrapper_transposes=len(around),
        wrapper_bytes=sum(entry.bytes for entry in around),
        guessed_transposes=sum(node.operand().is_guessed for node in moved),
    )
    return figures, around + hidden


def _inside_functions(graph: Graph, rules: Rules) -> list[Remaining]:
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
        infer(expanded, rules)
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
