"""Tells an image's channels from a token's features, and reads what is done to each of them alone."""

import numpy as np

from layoutopt.domains.channels_last import SPATIAL_OPERATORS
from layoutopt.engine import Array, Node, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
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


def scale_and_shift(node: Node, axis: int) -> tuple[Value, Array, Array]:
    """Of a node that computes `x * gain + shift` for each channel: those three."""
    require(node.is_a("Mul", "Div", "Add", "BatchNormalization"), not node.attributes.get("training_mode"))
    data = [value for value in node.inputs if value and not value.is_constant]
    require(len(data) == 1 and data[0].shape == known_shape(node.result), not any(node.outputs[1:]))
    (x,) = data
    size, constants = length(node.result, axis), [value for value in node.inputs if value and value is not x]
    if node.is_a("BatchNormalization"):
        require(axis == 1, x is node.input(0), all(value.shape == (size,) for value in constants))
        gain, shift, mean, variance = (value.array().astype(np.float64) for value in constants)
        require(np.all((variance := variance + node.attributes.get("epsilon", 1e-5)) > 0))
        return x, gain / np.sqrt(variance), shift - mean * gain / np.sqrt(variance)
    sizes = (1,) * (rank(node.result) - rank(constants[0])) + fixed_shape(constants[0])
    require(sizes[axis] == np.prod(sizes))
    numbers = np.broadcast_to(constants[0].array().ravel().astype(np.float64), size)
    if node.is_a("Div"):
        require(x is node.input(0), x.dtype in NPU_FLOATS, numbers.all())
        numbers = 1 / numbers
    return (x, np.ones(size), numbers) if node.is_a("Add") else (x, numbers, np.zeros(size))
