"""Finds the linear layer behind a tensor, and follows its columns through the operators that only move them."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from layoutopt.algebra.sizes import Shape, fixed, product
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Array, Node, Value
from layoutopt.graph.pieces import resized
from layoutopt.rules.signature import NotProvenError, result_shape, shape_of
from layoutopt.shapes.contents import slices

PICKERS = ("Split", "Slice", "Gather")
MOVERS = ("Transpose", *RESHAPES, *PICKERS)


class Projection(NamedTuple):
    """A MatMul, Gemm or Conv by a stored weight that nothing else reads, with its bias."""

    product: Node
    last: Node
    """The Add of the bias, or else the product."""
    bias_slot: int | None
    axis: int
    """Of the result: the one that counts the weight's columns."""
    weight_axis: int

    @property
    def weight(self) -> Value:
        return self.product.operand(1)

    @property
    def bias(self) -> Value | None:
        return None if self.bias_slot is None else self.last.input(self.bias_slot)

    @property
    def columns(self) -> Array:
        """Which column each element of the result comes from, as an array that broadcasts to the result."""
        shape = result_shape(self.last)
        return np.arange(np.prod(fixed([shape[self.axis]]) or 0)).reshape(_ones_but(len(shape), self.axis))


def _ones_but(rank: int, axis: int) -> list[int]:
    return [-1 if other == axis else 1 for other in range(rank)]


def projection_behind(value: Value, index: Index) -> Projection | None:
    node = value.producer
    if node and node.is_a("Add"):
        for slot in (0, 1):
            inner = node.operand(1 - slot)
            found = _product(inner.producer, index) if node.operand(slot).weight else None
            if found and not found.bias and index.data_readers(inner) == [node] and inner.shape == value.shape:
                return _checked(found._replace(last=node, bias_slot=slot))
    return _product(node, index)


def _product(node: Node | None, index: Index) -> Projection | None:
    weight = node.input(1) if node and node.is_a("MatMul", "Gemm", "Conv") else None
    if not (node and weight and weight.weight and weight.dtype in FLOATS and index.only_reader(weight)):
        return None
    if node.is_a("MatMul"):
        return Projection(node, node, None, len(result_shape(node)) - 1, 1) if len(shape_of(node, 1)) == 2 else None
    is_first = node.is_a("Conv") or node.attributes.get("transB")
    return _checked(Projection(node, node, 2, 1, 0 if is_first else 1))


def _checked(found: Projection) -> Projection | None:
    """The bias, if there is one, has to be a constant with one number per column."""
    bias, shape = found.bias, result_shape(found.last)
    if bias is None:
        return found
    expected = resized((1,) * len(shape), found.axis, shape[found.axis])
    is_lined_up = (
        found.last.is_a("Conv") or (1,) * (len(shape) - len(bias.shape or ())) + (bias.shape or ()) == expected
    )
    return found if bias.weight and is_lined_up else None


def trace(value: Value, index: Index) -> tuple[Projection, list[Value]] | None:
    """The projection, and each tensor on the way from its result to the value."""
    way = [value]
    while (node := way[0].producer) and node.is_a(*MOVERS):
        way.insert(0, node.operand())
    projection = projection_behind(way[0], index)
    return (projection, way) if projection and projection.columns.size else None


def moved(columns: Array, node: Node | None) -> dict[Value | None, Array]:
    """The columns in each result of a node that only moves its first input's elements."""
    if not (node and node.is_a(*MOVERS)):
        raise NotProvenError
    if node.is_a("Transpose"):
        return {node.result: columns.transpose(node.attributes.get("perm"))}
    if node.is_a(*RESHAPES):
        return {node.result: _reshaped(columns, shape_of(node), result_shape(node))}
    axis, places = picks(node)
    spread = np.broadcast_to(columns, fixed(resized(columns.shape, axis, shape_of(node)[axis])) or ())
    return {value: np.take(spread, at, axis) for value, at in zip(node.outputs, places, strict=True)}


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


def _reshaped(columns: Array, old: Shape, new: Shape) -> Array:
    """Takes the narrowest block of axes that holds all columns and whose ends are ends of axes in both shapes."""
    varying = [axis for axis, size in enumerate(columns.shape) if size > 1]
    if not varying:
        return columns.reshape((1,) * len(new))
    starts = {product(new[:axis]): axis for axis in range(len(new) + 1)}
    ends = {product(new[axis:]): axis for axis in reversed(range(len(new) + 1))}
    start = next((axis for axis in range(varying[0], -1, -1) if product(old[:axis]) in starts), 0)
    end = next(axis for axis in range(varying[-1] + 1, len(old) + 1) if product(old[axis:]) in ends)
    first, last = starts[product(old[:start])], ends[product(old[end:])]
    before, after = fixed(old[start:end]), fixed(new[first:last])
    if not (before and after) or product(before) != product(after):
        raise NotProvenError
    block = np.broadcast_to(columns.reshape(columns.shape[start:end]), before)
    return block.reshape((1,) * first + after + (1,) * (len(new) - last))
