"""Which nodes of the user's model a node stands for."""

from collections.abc import Iterable

import onnx

from layoutopt.graph.model import Graph, Node, reads
from layoutopt.graph.tidying import make_names_unique

_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum")


def origins_of(nodes: Iterable[Node]) -> tuple[onnx.NodeProto, ...]:
    """Each once, in order."""
    return tuple({id(origin): origin for node in nodes for origin in node.origins}.values())


def main_origin(node: Node) -> onnx.NodeProto | None:
    """A layer that took in a bias or a scale is still that layer to its author."""
    layers = [origin for origin in node.origins if origin.op_type.startswith(_PRODUCTS)]
    return next(iter(layers if layers and node.op_type.startswith(_PRODUCTS) else node.origins), None)


def trace_new_nodes(graph: Graph) -> None:
    """A node that replaces none stands for the one that it serves. New nodes are named after their origins."""
    nodes = list(graph.main.all_nodes())
    if not all(node.origins for node in nodes):
        for node in reversed(nodes):
            for maker in filter(None, (value.producer for value in reads(node))):
                maker.origins = maker.origins or node.origins
        for node in nodes:
            node.origins = node.origins or origins_of(value.producer for value in reads(node) if value.producer)[:1]
    layers = {node: main for node in nodes if node.origins[1:] and (main := main_origin(node)) is not node.origins[0]}
    for node, layer in layers.items():
        assert layer
        node.name, node.proto = layer.name, None
        node.origins = (layer, *(origin for origin in node.origins if origin is not layer))
    nameless = [node for node in nodes if not node.name and node.origins and node.origins[0] is not node.proto]
    for node in nameless:
        origin = node.origins[0]
        node.name = f"{origin.name or next(filter(None, origin.output), origin.op_type)}/{node.op_type}"
    if nameless or layers:
        make_names_unique(graph)
