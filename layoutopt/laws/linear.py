"""Finds linear layers: a MatMul, Gemm or Conv by a stored weight that nothing else reads, with its bias."""

from typing import NamedTuple

from layoutopt.engine import Node, Sketch, Value
from layoutopt.engine.proofs import known_shape, length, proven, rank, require, resized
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

    def rebuilt(self, op: Sketch, x: Value, weight: Value, bias: Value | None) -> Value:
        biases = [op.reshape(bias, (length(weight, self.weight_axis),))] if bias else []
        if self.product.is_a("MatMul") and biases:
            return op.Add(op.like(self.product, x, weight), *biases)
        return op.like(self.product, x, weight, *biases)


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
