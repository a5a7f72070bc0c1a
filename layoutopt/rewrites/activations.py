"""Finds the activation that follows a tensor, however many pointwise nodes spell it."""

from layoutopt.engine import Node, Value
from layoutopt.engine.proofs import scalar_of
from layoutopt.graph.index import Index
from layoutopt.rules.registry import is_pointwise

_MOST_NODES = 16
_NOT_ACTIVATIONS = ("Cast", "CastLike", "Dropout", "Identity", "BitCast", "QuantizeLinear", "DequantizeLinear")


def is_activation(node: Node) -> bool:
    return is_pointwise(node) and node.op_type not in _NOT_ACTIVATIONS and len(node.outputs) == 1


def activation_of(value: Value, index: Index) -> list[Node]:
    """The most nodes that compute one result from the value and scalars, and are all that reads its elements."""
    nodes, known, pending = list[Node](), {value}, list(index.readers[value])
    while pending and len(nodes) < _MOST_NODES:
        node = pending.pop(0)
        if is_activation(node) and node not in nodes and all(v in known or _is_scalar(v) for v in node.inputs if v):
            nodes.append(node)
            known.add(node.result)
            pending += index.readers[node.result]
    while nodes and not _is_whole(nodes, value, index):
        nodes.pop()
    return nodes


def _is_scalar(value: Value) -> bool:
    return len(value.shape or ()) <= 1 and scalar_of(value) is not None


def _is_whole(nodes: list[Node], value: Value, index: Index) -> bool:
    result = nodes[-1].result
    is_alike = (result.dtype, result.shape) == (value.dtype, value.shape)
    return is_alike and set(index.data_readers(value)) <= set(nodes) and index.is_closed(nodes, [result])
