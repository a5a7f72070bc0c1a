"""Writes no wrappers that the target's runtime would add by itself.

In float they cancel, but a quantiser puts a QuantizeLinear and a DequantizeLinear at each, and then they no longer do.
"""

from collections import Counter
from contextlib import suppress

from layoutopt.algebra import orders
from layoutopt.algebra.marks import read_mark
from layoutopt.algebra.sizes import sample
from layoutopt.choice.network import Network
from layoutopt.choice.plan import Plan
from layoutopt.choice.prices import bytes_moved
from layoutopt.choice.wrappers import channels_first
from layoutopt.files.protos import plain_domain
from layoutopt.graph.model import RESHAPES, Graph, Node, Value
from layoutopt.laws.fusion import in_group_norms
from layoutopt.passes.interface import first_graph
from layoutopt.passes.layouts import is_by_chip
from layoutopt.passes.runner import Fact, Outline, Work
from layoutopt.passes.wrappers import to_wrap
from layoutopt.rebuilding import UnspellableError, rebuild
from layoutopt.report.reasons import account_for
from layoutopt.rules.registry import is_passable


def note_outline(work: Work) -> None:
    if work.options.target.own_wrappers and work.options.target.inline:
        work.outline = _outline(work.graph)
        work.wrappers = _cancelled_transposes(work)


def leave_wrappers_to_the_runtime(work: Work) -> None:
    if not (work.outline and work.wrappers):
        return
    network = _network(work)
    with suppress(UnspellableError):
        work.graph = rebuild(Plan(network, channels_first(network)))
    work.spoil(Fact.ALL)
    work.establish(Fact.ALL)
    if _has_gained_nothing(work):
        work.graph = first_graph(work.graph.source, work.options.interface)
        work.tally.forms.clear()
        work.spoil(Fact.ALL)
        work.establish(Fact.ALL)
    _unmark(work.graph, work.outline)
    work.wrappers = _cancelled_transposes(work)
    work.tally.remaining, _ = account_for(_network(work), but=work.wrappers)


def _network(work: Work) -> Network:
    return Network(
        work.graph,
        work.options.target,
        work.options.rules,
        {*to_wrap(work), *in_group_norms(work.index)},
        is_wary=False,
        by_chip=is_by_chip(work),
    )


def _outline(graph: Graph) -> Outline:
    return {
        value.name: (
            "Reshape" if node.is_a(*RESHAPES) else node.op_type,
            tuple(node.attributes.get("perm", ())),
            tuple(map(sample, value.shape or ())),
        )
        for node in graph.main.all_nodes()
        for value in node.outputs
        if value and node.op_type != "Constant"
    }


def _has_gained_nothing(work: Work) -> bool:
    """The same operators on the same shapes: only names and constants' spellings can differ."""
    interface = work.options.interface
    model = work.graph.source.proto
    has_its_opset = any(
        each.version == work.graph.opset for each in model.opset_import if not plain_domain(each.domain)
    )
    is_as_read = has_its_opset and not model.functions and not work.options.target.max_opset
    has_forms = any(site.is_applied and site.is_for_speed for site in work.tally.sites.values())
    if has_forms or not is_as_read or interface.changes_layouts or interface.fix_shapes:
        return False
    return Counter(_outline(work.graph).values()) == Counter(work.outline.values())


def _unmark(graph: Graph, outline: Outline) -> None:
    """A tensor that was turned there and back has its old name again."""
    values = [value for scope in graph.main.scopes() for value in scope.values()]
    taken = {value.name for value in values}
    for value in values:
        back = read_mark(value.name)
        there = back and read_mark(back.original)
        if not (back and there and there.permute_vector) or there.factors or back.factors or there.original in taken:
            continue
        has_old_shape = outline.get(there.original, ())[2:] == (tuple(map(sample, value.shape or ())),)
        if has_old_shape and back.permute_vector == orders.invert(there.permute_vector):
            value.name = there.original
            taken.add(value.name)


def _cancelled_transposes(work: Work) -> dict[str, Node]:
    """The results of the Transposes that meet the runtime's own wrappers, each with the operator inside those."""
    operators, nodes = to_wrap(work), list(work.graph.main.all_nodes())
    made_by: dict[Value | None, Node] = {}
    for node in nodes:
        makers = [made_by[value] for value in node.inputs if value in made_by]
        if node in operators or (makers and is_passable(node)):
            made_by |= dict.fromkeys(filter(None, node.outputs), node if node in operators else makers[0])
    read_by: dict[Value | None, Node] = {}
    for node in reversed(nodes):
        readers = [read_by[value] for value in node.outputs if value in read_by]
        if node in operators:
            read_by[node.operand()] = node
        elif readers and is_passable(node):
            read_by |= dict.fromkeys(filter(None, node.inputs), readers[0])
    found = {}
    for node in bytes_moved(work.graph):
        perm = tuple(node.attributes.get("perm", ()))
        to_last = orders.channels_last(len(perm))
        behind = made_by.get(node.input(0)) if perm == to_last else None
        if operator := behind or (read_by.get(node.result) if perm == orders.invert(to_last) else None):
            found[node.result.name] = operator
    return found
