"""Whether a tensor can hold an infinity or a NaN, when the model's inputs hold none.

Ordinary overflow is left out, as any large input can cause that. What counts are masks, poles and domains.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from onnx.numpy_helper import to_array

from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import standard_operator
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import RESHAPES, Node, Value


class Worst(IntEnum):
    FINITE = 0
    HUGE = 1  # as a mask of the lowest float, of which two add up to infinity
    INFINITE = 2
    NAN = 3


class Sign(IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


class Extent(NamedTuple):
    worst: Worst = Worst.FINITE
    sign: Sign = Sign.ANY


_MOVING = (
    *RESHAPES,
    *("Transpose", "Identity", "Cast", "CastLike", "Dropout", "Expand", "Tile", "Slice", "Split", "Concat", "Where"),
    *("Gather", "GatherElements", "GatherND", "ScatterND", "ScatterElements", "SpaceToDepth", "DepthToSpace", "Min"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "TopK", "SplitToSequence", "SequenceAt"),
)
_SUMMING = ("ReduceSum", "ReduceMean", "GlobalAveragePool", "CumSum", "Sum", "Mean")
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum")
_NOT_NEGATIVE = ("Relu", "Abs", "Sigmoid", "HardSigmoid", "Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare")
_TAME = (
    *("Neg", "Tanh", "Erf", "Gelu", "HardSwish", "Swish", "Mish", "Elu", "Selu", "Celu", "LeakyRelu", "PRelu", "Sin"),
    *("Cos", "Atan", "Sign", "Floor", "Ceil", "Round", "Softsign", "Trilu", "AveragePool", "Resize", "GridSample"),
    *("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LayerNormalization", "RMSNormalization"),
    *("LpNormalization", "LRN", "DequantizeLinear", "Attention", "RotaryEmbedding", "LSTM", "GRU", "RNN", "Range"),
    *("DFT", "STFT", "Col2Im", "OneHot", "Upsample"),
)


def extent_of(value: Value) -> Extent:
    pending = [value]
    while pending:  # a graph may be deeper than Python's stack
        each = pending[-1]
        node = None if each.extent or each.is_constant or not _is_real(each) else each.producer
        if unknown := [operand for operand in (_data_of(node) if node else ()) if not operand.extent]:
            pending += unknown
        else:
            pending.pop().extent = each.extent or (_result_of(node) if node else _given(each))
    return Extent(*value.extent or ())


def _is_real(value: Value) -> bool:
    return value.dtype in FLOATS or not value.dtype


def _given(value: Value) -> Extent:
    if not (value.is_constant and value.dtype in FLOATS):
        return Extent(Worst.NAN if value.scope.parent and _is_real(value) else Worst.FINITE)
    numbers = value.array()
    least, most = float(numbers.min(initial=1)), float(numbers.max(initial=1))
    size, limit = max(-least, most), 3e4 if numbers.dtype == np.float16 else 1e37
    worst = Worst.NAN if np.isnan(least) else Worst(int(size > limit) + int(size == np.inf))
    return Extent(worst, Sign(int(least >= 0) + int(least > 0)))


def _data_of(node: Node) -> list[Value]:
    """A layer's weights are taken to be finite, as they are read only when the model is written."""
    is_layer = node.op_type.startswith(_PRODUCTS)
    return [v for v in node.inputs if v and _is_real(v) and not (is_layer and v.weight and len(v.weight.shape) > 1)]


def _result_of(node: Node) -> Extent:
    node = (node.domain == CHANNELS_LAST and standard_operator(node)) or node
    extents = [Extent(*value.extent or ()) for value in _data_of(node)] or [Extent()]
    (first, *_), last = extents, extents[-1]
    worst, sign = max(each.worst for each in extents), min(each.sign for each in extents)
    computed = Worst.NAN if worst > Worst.HUGE else Worst.INFINITE if worst else worst
    match "" if node.domain else node.op_type:
        case "Where" if _replaces_nans(node):
            return Extent(Worst.FINITE, sign)
        case name if name in _MOVING:
            return Extent(worst, sign)
        case "Pad":
            return Extent(max(worst, _size_of(node.attributes.get("value", 0))), min(sign, Sign.NOT_NEGATIVE))
        case "ConstantOfShape":
            filler = node.attributes.get("value")
            return Extent(_size_of(to_array(filler).item() if filler else 0))
        case "Max" | "Clip":
            bounds = extents if node.is_a("Max") else extents[:2] if node.input(1) else [first]
            return Extent(worst, max(each.sign for each in bounds))
        case "Add" | "Sub":
            sign = max(first.sign, last.sign) if sign and node.is_a("Add") else Sign.ANY
            return Extent(computed if first.worst and last.worst else worst, sign)
        case "Mul":
            is_square = node.input(0) is node.input(1)
            return Extent(worst if _is_a_mask(node, worst) else computed, max(sign, Sign(is_square)))
        case "Div" | "Reciprocal":
            is_safe = last.sign == Sign.POSITIVE or _is_nowhere_zero(node.inputs[-1])
            return Extent(computed if is_safe else Worst.NAN, sign)
        case "Sqrt":
            return Extent(worst if sign else Worst.NAN, sign)
        case "Log":
            return Extent(worst if sign == Sign.POSITIVE else Worst.NAN)
        case "Pow":
            powers = node.operand(1).array() if node.operand(1).is_constant else np.array(-0.5)
            is_whole, is_even = (bool(np.all(powers >= 0) and np.all(powers % n == 0)) for n in (1, 2))
            is_safe = is_whole or first.sign >= (Sign.NOT_NEGATIVE if np.all(powers >= 0) else Sign.POSITIVE)
            return Extent(computed if is_safe else Worst.NAN, max(first.sign, Sign(is_even)))
        case "Exp":
            return Extent(max(worst, Worst.INFINITE), Sign.NOT_NEGATIVE)
        case "Softmax":
            is_safe = worst <= Worst.HUGE or (worst == Worst.INFINITE and _leaves_a_score_in_each_row(node))
            return Extent(Worst.FINITE if is_safe else Worst.NAN, Sign.NOT_NEGATIVE)
        case name if name in _SUMMING or name in _NOT_NEGATIVE:
            return Extent(computed, Sign.NOT_NEGATIVE if name in _NOT_NEGATIVE else sign)
        case name if name in _TAME or name in _PRODUCTS:
            return Extent(first.worst if name == "Attention" else computed)
    return Extent(Worst.NAN)


def _size_of(number: float) -> Worst:
    return Worst.NAN if np.isnan(number) else Worst(int(abs(number) > 3e4) + int(np.isinf(number)))


def _is_nowhere_zero(value: Value | None) -> bool:
    return bool(value and value.is_constant and value.array().all())


def _is_a_mask(product: Node, worst: Worst) -> bool:
    """Flags times the lowest float, as exporters spell a mask."""
    constants = [value.extent for value in product.inputs if value and value.is_constant]
    return worst == Worst.HUGE and any(extent and extent[0] for extent in constants)


def _replaces_nans(where: Node) -> bool:
    """Of a Softmax, which has no infinities."""
    test, filler, kept = where.fed_by("IsNaN"), where.operand(1), where.operand(2)
    is_guard = test and test.operand() is kept and kept.producer and kept.producer.is_a("Softmax")
    return bool(is_guard) and not extent_of(filler).worst


def _leaves_a_score_in_each_row(softmax: Node) -> bool:
    adder, last = softmax.fed_by("Add"), (-1, len(softmax.operand().shape or ()) - 1)
    if not adder or softmax.attributes.get("axis", -1) not in last:
        return False
    scores, mask = sorted(filter(None, adder.inputs), key=lambda value: value.is_constant)
    return (
        mask.is_constant
        and not extent_of(scores).worst
        and bool(np.isfinite(np.atleast_1d(mask.array()).max(-1)).all())
    )
