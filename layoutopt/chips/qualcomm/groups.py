"""The groups of nodes that the provider turns into one kernel, and only as they stand.

These are the ones whose loss costs: their nodes would fall to the CPU, overflow in float16, or run one by one. Of its
other groups, the laws write GELU, HardSwish, LayerNormalization, SpaceToDepth and the moves at rank 6 in forms that it
takes as well, and no law reaches into a group with a QuantizeLinear or a DequantizeLinear.
"""

from collections.abc import Callable
from contextlib import suppress

from onnx import TensorProto

from layoutopt.engine.proofs import known_shape, proven, rank, require, scalar_of
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import NotProvenError

_ON_INTEGERS = ("MatMulInteger", "ConvInteger")
_HIGHEST_RANK, _LARGEST_EPSILON = 4, 1.001e-6


def kept(index: Index, forbidden: frozenset[str]) -> set[Node]:
    """The nodes that no law may replace, and that keep their layout."""
    groups = [_group_at(start, index) for start in index.nodes(_GROUPS)]
    # Where an integer product stays on the CPU, so should its quantiser, whose formula is slow and coarse in float16.
    groups += map(_quantiser_of, index.nodes(_ON_INTEGERS))
    if list(index.nodes(_ON_INTEGERS)):
        groups += map(_quantised_look_up, index.nodes(["DequantizeLinear"]))
    return {node for group in groups if forbidden.isdisjoint(each.op_type for each in group) for node in group}


def takes(node: Node, index: Index) -> bool:
    """Whether a node that the provider would refuse alone is part of a group."""
    return any(_group_at(start, index) for start in _quantiser_of(node) or [node])


def _group_at(start: Node, index: Index) -> list[Node]:
    with suppress(NotProvenError, IndexError):
        return _GROUPS[start.op_type](start, index) if start.is_a(*_GROUPS) else []
    return []


def _quantiser_of(node: Node) -> list[Node]:
    maker = node.fed_by("DynamicQuantizeLinear") if node.is_a(*_ON_INTEGERS) else None
    return [maker] if maker else []


def _quantised_look_up(dequantiser: Node) -> list[Node]:
    """With no quantiser behind it, it runs on the CPU. To mend its indices on the chip would only add a partition."""
    look_up = dequantiser.fed_by("Gather")
    return [look_up] if look_up and not look_up.operand().varies else []


def _dynamic_quantisation(quantiser: Node, index: Index) -> list[Node]:
    """With the products that read it, which then run in float16, or with a DequantizeLinear that undoes it."""
    require(len(quantiser.outputs) == 3, all(quantiser.outputs))
    readers = index.readers[quantiser.result]
    require(len({reader.op_type for reader in readers}) == 1)
    if readers[0].is_a("DequantizeLinear"):
        require(len(readers) == 1, readers[0].inputs == quantiser.outputs)
        members = list(readers)
    else:
        members = [node for product in readers for node in _scaled_product(product, quantiser, index)]
    require(index.is_closed([quantiser, *members], [value for node in members for value in node.outputs if value]))
    return [quantiser, *members]


def _scaled_product(product: Node, quantiser: Node, index: Index) -> list[Node]:
    """`Cast(product) * (scale * the weight's scale)`. If an Add is all that reads this, it must add a bias."""
    _, scale, zero = quantiser.outputs
    require(product.is_a(*_ON_INTEGERS), product.input(0) is quantiser.result, product.input(2) is zero)
    require(not any(value and value.varies for value in product.inputs[1::2]))
    weight, is_conv = known_shape(product.operand(1)), product.is_a("ConvInteger")
    require(len(weight) == (4 if is_conv else 2), product.attributes.get("auto_pad", "NOTSET") == "NOTSET")
    per_channel = [weight[:1], (1, weight[0], 1, 1)] if is_conv else [weight[1:], (1, weight[1])]
    cast = _next(product, "Cast", index)
    scaling = _next(cast, "Mul", index)
    scales = proven(_other(scaling, cast.result).producer)
    require(rank(product.result) > 1, cast.result.dtype == TensorProto.FLOAT, scales.is_a("Mul"))
    steps = _other(scales, proven(scale))
    require(index.only_reader(scales.result), not steps.varies, steps.shape in [(), (1,), *per_channel])
    adder = index.only_reader(scaling.result)
    if not (adder and adder.is_a("Add")):
        return [product, cast, scales, scaling]
    bias = _other(adder, scaling.result)
    require(not bias.varies, bias.shape in per_channel)
    return [product, cast, scales, scaling, adder]


def _l2_norm(norm: Node, index: Index) -> list[Node]:
    """`x / (ReduceL2(x) + epsilon)`, whose sum of squares would overflow outside the kernel.

    The kernel bounds the sum of squares by epsilon instead, which will do only for a small one.
    """
    adder = _next(norm, "Add", index)
    division = _next(adder, "Div", index)
    require(proven(scalar_of(_other(adder, norm.result))) <= _LARGEST_EPSILON)
    require(division.inputs == [norm.operand(), adder.result])
    require(rank(norm.result) == rank(division.result) <= _HIGHEST_RANK)
    return [norm, adder, division]


def _tanh_gelu(tanh: Node, index: Index) -> list[Node]:
    """`x * (tanh(a * (x + b * x * x * x)) + 1) * 0.5`. With a Pow for the cube, it is not fused."""
    adder = _next(tanh, "Add", index)
    gate = _next(adder, "Mul", index)
    x, outer = _other(gate, adder.result), proven(tanh.fed_by("Mul"))
    total = _maker(outer, "Add")
    inner = proven(_other(total, x).producer)
    cube = _maker(inner, "Mul")
    square = proven(_other(cube, x).producer)
    require(inner.is_a("Mul"), square.is_a("Mul"), square.inputs == [x, x], rank(x) <= _HIGHEST_RANK)
    return [square, cube, inner, total, outer, tanh, adder, gate, _next(gate, "Mul", index)]


def _next(node: Node, op_type: str, index: Index) -> Node:
    reader = proven(index.only_reader(node.result))
    require(reader.is_a(op_type))
    return reader


def _maker(node: Node, op_type: str) -> Node:
    """Of its one operand that is no constant."""
    makers = [value.producer for value in node.inputs if value and value.varies]
    require(len(makers) == 1 and makers[0] and makers[0].is_a(op_type))
    return proven(makers[0])


def _other(node: Node, operand: Value) -> Value:
    require(len(node.inputs) == 2, node.inputs.count(operand) == 1)
    return node.operand(1 - node.inputs.index(operand))


_GROUPS: dict[str, Callable[[Node, Index], list[Node]]] = {
    "DynamicQuantizeLinear": _dynamic_quantisation,
    "ReduceL2": _l2_norm,
    "Tanh": _tanh_gelu,
}
