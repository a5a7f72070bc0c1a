"""Tells an image's channels from a token's features, before layouts are chosen."""

from layoutopt.domains.channels_last import SPATIAL_OPERATORS
from layoutopt.engine import Node, Value
from layoutopt.engine.proofs import rank
from layoutopt.graph.index import Index
from layoutopt.rules.registry import is_pointwise

_MOST_VALUES = 24


def channel_axis(value: Value, index: Index) -> int:
    """1 if pointwise operators link it to a channels-first operator, and else the last. It proves nothing."""
    values = [value]
    for each in values:
        for node in filter(None, (each.producer, *index.readers[each])):
            if node.is_a(*SPATIAL_OPERATORS) and rank(value) > 2:
                return 1
            if len(values) < _MOST_VALUES and _keeps_axes(node):
                linked = (v for v in (*node.inputs, node.result) if v and v.varies and v.shape == value.shape)
                values += [other for other in linked if other not in values]
    return rank(value) - 1


def _keeps_axes(node: Node) -> bool:
    return is_pointwise(node) and any(node.outputs[:1])
