"""Operators that treat every position alike."""

from layoutopt.graph.model import Node
from layoutopt.graph.quantisation import has_axis, is_per_tensor
from layoutopt.rules.signature import (
    ANY_LAYOUT,
    Axis,
    Rule,
    Signature,
    is_given,
    labels_of,
    letters,
    numbers_at,
    pick,
    shape_of,
)


def pointwise(*operands: int) -> Rule:
    """Each output element depends on the same position of the inputs, which broadcast.

    `operands` are the indices of the inputs that hold data, if not all do.
    """

    def describe(node: Node, opset: int) -> list[Signature]:
        data = operands or [index for index, value in enumerate(node.inputs) if value]
        labels = letters(max((len(shape_of(node, index)) for index in data), default=0))
        inputs = tuple(labels if index in data else None for index in range(len(node.inputs)))
        return [Signature(inputs, (labels,) * len(node.outputs), kernel="pointwise")]

    return Rule("pointwise", "abcd, cd -> abcd", "a constant operand is padded and permuted", describe)


def _prelu(node: Node, opset: int) -> list[Signature]:
    """MNN lays a slope of rank 1 along the channels, wherever broadcasting would put it."""
    return [way._replace(full_rank=True) for way in pointwise().describe(node, opset)]


def _cast_like(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    return [Signature((labels, ANY_LAYOUT), (labels,))]


def _dropout(node: Node, opset: int) -> list[Signature]:
    # In training, which element gets which random number depends on the layout.
    if is_given(node, 2) and numbers_at(node, 2) != [False]:
        return []
    labels = labels_of(node)
    return [Signature((labels,), (labels, labels))]


def _dynamic_quantise(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    return [Signature((labels,), (labels,))]


def _quantise(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    if is_per_tensor(node):
        return [Signature((labels,), (labels,))]
    if not has_axis(node, opset):
        return []
    axis = pick(labels, [node.attributes.get("axis", 1)])
    scales = labels if node.attributes.get("block_size") else axis
    return [Signature((labels, scales, scales), (labels,), (Axis("axis", axis),), whole=scales)]


_POINTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
    Celu Cos Cosh Div Elu Equal Erf Exp Expm1 Floor GeGLU Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity
    IsInf IsNaN LeakyRelu Less LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or Pow Reciprocal
    RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt StringConcat Sub Sum SwiGLU
    Swish Tan Tanh ThresholdedRelu Where Xor
    layoutopt.ops.Xdivy
"""
QUANTISE = Rule("quantise", "abcd, b, b -> abcd", "`axis`; blocked scales are permuted", _quantise)

RULES = {
    **dict.fromkeys(_POINTWISE.split(), pointwise()),
    "PRelu": pointwise()._replace(follows="the slope, which gets all axes and stays per channel", describe=_prelu),
    "Clip": pointwise(0),
    "CastLike": Rule("pointwise", "abcd, any -> abcd", "", _cast_like),
    "Dropout": Rule("pointwise", "abcd -> abcd, abcd", "not in training mode", _dropout),
    "DynamicQuantizeLinear": Rule("quantise", "abcd -> abcd", "", _dynamic_quantise),
    "QuantizeLinear": QUANTISE,
    "DequantizeLinear": QUANTISE,
}
