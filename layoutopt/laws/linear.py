"""Finds linear layers: a MatMul, Gemm or Conv by a stored weight that nothing else reads, with its bias."""

from typing import Any, NamedTuple

import numpy as np

from layoutopt.engine import Array, Node, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, length, proven, rank, require, resized
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.index import Index

_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0}


class Linear(NamedTuple):
    product: Node
    result: Value
    """With the bias in it."""
    bias: Value | None
    """A constant with one number per column."""

    @property
    def x(self) -> Value:
        return self.product.operand(0)

    @property
    def weight(self) -> Value:
        return self.product.operand(1)

    @property
    def axis(self) -> int:
        """Of `x` and the result: the one that counts the weight's rows and its columns."""
        return 1 if self.product.is_a("Conv") else rank(self.result) - 1

    @property
    def weight_axis(self) -> int:
        """The one that counts its columns."""
        return 0 if self.product.is_a("Conv") or self.product.attributes.get("transB") else 1

    @property
    def width(self) -> int:
        return length(self.weight, self.weight_axis)

    @property
    def kernel(self) -> tuple[int, ...]:
        return fixed_shape(self.weight, 2)

    @property
    def pads(self) -> bool:
        return any(self.get("pads", ())) or self.get("auto_pad", "VALID") not in ("NOTSET", "VALID")

    @property
    def is_per_place(self) -> bool:
        """Whether each token or pixel of the result depends on just the same one of `x`."""
        return {*self.kernel, *self.get("strides", ())} <= {1} and not any(self.get("pads", ()))

    def get(self, attribute: str, default: Any) -> Any:
        return self.product.attributes.get(attribute, default)

    def biases(self) -> Array:
        return self.bias.array().ravel().astype(np.float64) if self.bias else np.zeros(self.width)

    def dense(self) -> Array:
        """The weight as that of a Conv of one group."""
        return in_groups(np.moveaxis(self.weight.array(), self.weight_axis, 0), self.get("group", 1), 1)

    def by_row(self, numbers: Array) -> Array:
        """One for each channel of `x`, so that they broadcast against the weight."""
        rows = numbers.reshape(groups := self.get("group", 1), -1).repeat(self.width // groups, 0)
        return rows.T if self.weight_axis else rows.reshape(*rows.shape, *[1] * len(self.kernel))

    def with_dense(self, op: Sketch, x: Value, weight: Value, bias: Value | None) -> Value:
        """For a weight in the shape of `dense`."""
        if self.product.is_a("Conv"):
            return op.like(self.product, x, weight, bias, group=None)
        return self.rebuilt(op, x, op.transpose(weight, (1, 0)) if self.weight_axis else weight, bias)

    def rebuilt(self, op: Sketch, x: Value, weight: Value, bias: Value | None) -> Value:
        biases = [op.reshape(bias, (length(weight, self.weight_axis),))] if bias else []
        if self.product.is_a("MatMul") and biases:
            return op.Add(op.like(self.product, x, weight), *biases)
        return op.like(self.product, x, weight, biases[0] if biases else None)


def in_groups(weight: Array, groups: int, fewer: int) -> Array:
    """A Conv's weight for fewer groups, each of which holds several of the old ones on its diagonal."""
    (width, depth, *kernel), together = weight.shape, groups // fewer
    if together == 1:
        return weight
    old = weight.reshape(fewer, together, width // groups, depth, *kernel)
    new = np.zeros((fewer, together, width // groups, together, depth, *kernel), weight.dtype)
    for group in range(together):
        new[:, group, :, group] = old[:, group]
    return new.reshape(width, together * depth, *kernel)


def linear_behind(value: Value, index: Index) -> Linear:
    node = proven(value.producer)
    inner = next((each for each in node.inputs if each and not each.is_constant), None) if node.is_a("Add") else value
    layer = linear_from(proven(proven(inner).producer), index)
    require(layer.result is value)
    return layer


def linear_from(product: Node, index: Index) -> Linear:
    require(product.is_a("MatMul", "Gemm", "Conv"))
    weight, bias = proven(product.input(1)), product.input(2)
    require(weight.weight, weight.dtype in FLOATS, index.only_reader(weight), product.is_a("Conv") or rank(weight) == 2)
    require(all(product.attributes.get(name, plain) == plain for name, plain in _PLAIN_GEMM.items()))
    layer = Linear(product, product.result, bias)
    if bias:
        require(bias.is_constant, product.is_a("Conv") or _is_per_column(bias, layer))
        return layer
    bias, result = bias_behind(product.result, index)
    return Linear(product, result, bias) if bias and _is_per_column(bias, layer) else layer


def bias_behind(value: Value, index: Index) -> tuple[Value | None, Value]:
    """A vector that is added to the value and to nothing else, and that sum. Without one, the value."""
    adder = index.only_reader(value)
    for other in adder.inputs if adder and adder.is_a("Add") else ():
        if adder and other and other.is_constant and sum(size != 1 for size in known_shape(other)) <= 1:
            return other, adder.result
    return None, value


def _is_per_column(bias: Value, layer: Linear) -> bool:
    expected = resized((1,) * rank(layer.result), layer.axis, layer.width)
    return (1,) * (len(expected) - rank(bias)) + known_shape(bias) == expected


def taps(start: Array, end: Array) -> Any:
    """The index of this part of a kernel."""
    return (..., *map(slice, start, end))
