"""Finds the activation that follows a tensor, however many pointwise nodes spell it, and repeats it on another."""

from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import scalar_of
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.registry import is_pointwise

_MOST_NODES = 16
NOT_ACTIVATIONS = ("Cast", "CastLike", "Dropout", "Identity", "BitCast")


def activation_of(value: Value, index: Index) -> list[Node]:
    """The most nodes that compute one result from the value and scalars, and are all that reads its elements."""
    nodes, known, pending = list[Node](), {value}, list(index.readers[value])
    while pending and len(nodes) < _MOST_NODES:
        node = pending.pop(0)
        is_activation = is_pointwise(node) and node.op_type not in NOT_ACTIVATIONS
        is_alone = all(other in known or _is_scalar(other) for other in node.inputs if other)
        if is_activation and is_alone and node not in nodes and node.scope is value.scope and len(node.outputs) == 1:
            nodes.append(node)
            known.add(node.result)
            pending += index.readers[node.result]
    while nodes and not _is_whole(nodes, value, index):
        nodes.pop()
    return nodes


def _is_scalar(value: Value) -> bool:
    return scalar_of(value) is not None and len(value.shape or ()) <= 1


def _is_whole(nodes: list[Node], value: Value, index: Index) -> bool:
    result = nodes[-1].result
    is_alike = (result.dtype, result.shape) == (value.dtype, value.shape) and not borders_quantisers(nodes, index)
    return is_alike and set(index.data_readers(value)) <= set(nodes) and index.is_closed(nodes, [result])


def repeated(nodes: list[Node], old: Value, new: Value, editor: Editor) -> Value:
    """The activation of `old`, applied to `new`."""
    twins: dict[Value | None, Value] = {old: new}
    for node in nodes:
        new = twins[node.result] = editor.like(node, [twins.get(value, value) for value in node.inputs], new.shape)
    return new
