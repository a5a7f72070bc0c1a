"""Drops what nothing reads, makes names unique, and sorts nodes."""

import networkx as nx

from layoutopt.errors import ModelError
from layoutopt.graph.model import Graph, Node, Scope, Value, dataflow, reads


def drop_unread(graph: Graph, *, constants_only: bool = False) -> None:
    """Operators of other domains stay even if unread, as they may have side effects."""
    _sweep(graph.main, set(), constants_only)


def _sweep(scope: Scope, read: set[Value | None], constants_only: bool) -> None:
    read.update(value for value, _ in scope.outputs)
    if noted := {e.value for note in scope.proto.quantization_annotation for e in note.quant_parameter_tensor_names}:
        read.update(value for value in scope.values() if value.name in noted)
    kept = []
    for node in reversed(scope.nodes):
        needed = node.domain or (constants_only and node.op_type != "Constant")
        if needed or any(value in read for value in node.outputs if value):
            kept.append(node)
            read.update(node.inputs)
            for _, body in node.bodies:
                _sweep(body, read, constants_only)
    scope.nodes = kept[::-1]
    # Up to IR 3 a constant is listed among the inputs, and leaves with them.
    scope.inputs = [(value, info) for value, info in scope.inputs if value.weight is None or value in read]
    read.update(value for value, _ in scope.inputs)
    scope.initializers = {value: data for value, data in scope.initializers.items() if value in read}


def make_names_unique(graph: Graph) -> None:
    """The first to hold a name keeps it, and the model's inputs and outputs come first."""
    values = [value for value, _ in graph.main.inputs + graph.main.outputs]
    for scope in graph.main.scopes():
        values += scope.values()
        _number_repeats([node for node in scope.nodes if node.name])
    _number_repeats(list(dict.fromkeys(values)))


def _number_repeats(things: list[Value] | list[Node]) -> None:
    taken = {thing.name for thing in things}
    if len(taken) == len(things):
        return
    uses: dict[str, int] = {}
    for thing in things:
        name = thing.name
        uses[name] = uses.get(name, 0) + 1
        if uses[name] > 1:
            while f"{name}_{uses[name]}" in taken:
                uses[name] += 1
            thing.name = f"{name}_{uses[name]}"
            taken.add(thing.name)


def in_running_order(scope: Scope) -> list[Node]:
    place = {node: index for index, node in enumerate(scope.nodes)}
    if all(
        place.get(value.producer, -1) < index
        for node, index in place.items()
        for value in reads(node)
        if value.producer
    ):
        return scope.nodes
    return sorted_to_run(scope.nodes)


def sorted_to_run(nodes: list[Node]) -> list[Node]:
    """Otherwise in the order given."""
    flow, place = dataflow(nodes), {node: index for index, node in enumerate(nodes)}
    try:
        return list(nx.lexicographical_topological_sort(flow, key=place.__getitem__))
    except nx.NetworkXUnfeasible:
        looped = (nodes for nodes in nx.strongly_connected_components(flow) if flow.subgraph(nodes).size())
        culprit = min(next(looped), key=place.__getitem__)
        raise ModelError(f"the graph has a cycle through {culprit.title}; export the model again") from None
