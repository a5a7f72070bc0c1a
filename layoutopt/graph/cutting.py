"""Some nodes of a graph as a model of their own."""

from collections.abc import Iterable
from dataclasses import replace

import onnx
from onnx import helper

from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Graph, Node, Scope, Value, reads


def around(nodes: Iterable[Node], index: Index, reach: int) -> list[Node]:
    """These nodes, and those that their data passes within so many steps. A Reshape is no step."""
    distances = dict.fromkeys(nodes, 0)
    pending = list(distances)
    for node in pending:
        makers = [value.producer for value in node.inputs if value and value.varies]
        for other in (*makers, *(reader for value in node.outputs if value for reader in index.data_readers(value))):
            if other and other not in distances and other.scope is node.scope and distances[node] < reach:
                distances[other] = distances[node] + (not other.is_a(*RESHAPES))
                pending.append(other)
    return pending


def cut_out(graph: Graph, nodes: Iterable[Node]) -> Graph:
    """Its inputs are the data that they read, its outputs what others read. It shares its nodes, so only write it."""
    chosen, main = set(nodes), graph.main
    for node in reversed(main.nodes):
        if node in chosen:
            chosen.update(v.producer for v in reads(node) if v.producer and v.scope is main and not v.varies)
    inside = [node for node in main.nodes if node in chosen]
    read = dict.fromkeys(value for node in inside for value in reads(node) if value.scope is main)
    wanted = {value for node in main.nodes if node not in chosen for value in reads(node)}
    wanted.update(value for value, _ in main.outputs)
    made = [value for node in inside for value in node.outputs if value and value.varies]
    scope = Scope(
        onnx.GraphProto(name="cut"),
        inputs=[declared(value) for value in read if value.producer not in chosen and value not in main.initializers],
        outputs=[declared(value) for value in made if value in wanted],
        initializers={value: main.initializers[value] for value in read if value in main.initializers},
        nodes=inside,
    )
    return replace(graph, main=scope, annotations={})


def declared(value: Value) -> tuple[Value, onnx.ValueInfoProto]:
    if value.container:
        return value, helper.make_value_info(value.name, onnx.TypeProto.FromString(value.container))
    sizes = None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]
    return value, helper.make_tensor_value_info(value.name, value.dtype, sizes)
