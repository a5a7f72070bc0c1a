"""Follows the columns of a linear layer's result through the operators that only move them."""

from itertools import accumulate, pairwise

import numpy as np

from layoutopt.algebra.sizes import fixed, product
from layoutopt.engine import RESHAPES, Array, Node, Value
from layoutopt.engine.proofs import proven, rank, require, resized
from layoutopt.graph.index import Index
from layoutopt.laws.linear import Linear, linear_behind
from layoutopt.rules.signature import NotProvenError, result_shape, shape_of
from layoutopt.shapes.contents import slices

PICKERS = ("Split", "Slice", "Gather")


def trace(value: Value, index: Index) -> tuple[Linear, list[Node]]:
    """The layer that made the value's elements, and the Reshapes and Transposes on their way."""
    movers: list[Node] = []
    while (node := value.producer) and node.is_a("Transpose", *RESHAPES):
        movers.insert(0, node)
        value = node.operand()
    return linear_behind(value, index), movers


def columns_behind(layer: Linear, movers: list[Node]) -> Array:
    """Which column each element comes from, as an array that broadcasts to the last result."""
    columns = np.arange(layer.width).reshape(proven(fixed(resized((1,) * rank(layer.result), layer.axis, -1))))
    for node in movers:
        is_turned = node.is_a("Transpose")
        columns = columns.transpose(node.attributes.get("perm")) if is_turned else _reshaped(columns, node)
    return columns


def picks(node: Node) -> tuple[int, list[Array]]:
    """The one axis along which a Split, Slice or Gather picks, and the places that go to each result."""
    shape, ranges = shape_of(node), slices(node) if node.is_a("Slice") else None
    axis = (ranges[0][0] if ranges else node.attributes.get("axis", 0)) % len(shape)
    if isinstance(size := shape[axis], int):
        if ranges and len(ranges) == 1 and (bounds := fixed(ranges[0][1:])) and bounds[2] > 0:
            return axis, [np.arange(size)[slice(*bounds)]]
        at = node.operand(1).numbers if node.is_a("Gather") else None
        if at is not None and at.ndim <= 1 and np.all((-size <= at) & (at < size)):
            return axis, [np.arange(size)[at]]
        sizes = fixed(value.shape[axis] for value in node.outputs if value and value.shape)
        if node.is_a("Split") and sizes and len(sizes) == len(node.outputs):
            return axis, [np.arange(*piece) for piece in pairwise(accumulate(sizes, initial=0))]
    raise NotProvenError


def _reshaped(columns: Array, node: Node) -> Array:
    """Takes the narrowest block of axes that holds all columns and whose ends are ends of axes in both shapes."""
    old, new = shape_of(node), result_shape(node)
    varying = [axis for axis, size in enumerate(columns.shape) if size > 1]
    if not varying:
        return columns.reshape((1,) * len(new))
    starts = {product(new[:axis]): axis for axis in range(len(new) + 1)}
    ends = {product(new[axis:]): axis for axis in reversed(range(len(new) + 1))}
    start = next((axis for axis in range(varying[0], -1, -1) if product(old[:axis]) in starts), 0)
    end = next(axis for axis in range(varying[-1] + 1, len(old) + 1) if product(old[axis:]) in ends)
    first, last = starts[product(old[:start])], ends[product(old[end:])]
    before, after = proven(fixed(old[start:end])), proven(fixed(new[first:last]))
    require(product(before) == product(after))
    block = np.broadcast_to(columns.reshape(columns.shape[start:end]), before)
    return block.reshape((1,) * first + after + (1,) * (len(new) - last))
