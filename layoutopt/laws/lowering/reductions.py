"""Reductions, scans and choices along an axis."""

import math

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Constant, Match, Op, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import FLOATS, INDICES
from layoutopt.laws.lowering import lowering
from layoutopt.rules.versions import SOFTMAXES

_LONGEST_TABLE = 2048


def reduced_axes(m: Match) -> list[int]:
    axes = m.setting("axes") or ([] if m.setting("noop_with_empty_axes") else range(rank(m.x)))
    require(axes)
    return [axis % rank(m.x) for axis in axes]


def kept_or_not(reduced: Value, m: Match, op: Sketch) -> Value:
    return reduced if m.setting("keepdims") else op.reshape(reduced, known_shape(m.root.result))


def _along(numbers: np.ndarray, axis: int, x: Value) -> np.ndarray:
    """As they broadcast along one axis of `x`."""
    return numbers.reshape(-1, *[1] * (rank(x) - 1 - axis % rank(x)))


def _reversed(x: Value, axis: int, op: Sketch) -> Value:
    return op.sliced(x, axis, -1, -length(x, axis) - 1, -1)


@lowering(
    "halving",
    "one half times the other, over and over",
    Op("ReduceProd", "x"),
    "forbid=ReduceProd x[2,7,3]: y = ReduceProd<keepdims=0>(x, [1])",
)
def halving(m: Match, op: Sketch) -> Value:
    x = m.x
    for axis in reduced_axes(m):
        odd_ones = []
        while half := length(x, axis) // 2:
            odd_ones += [op.sliced(x, axis, 2 * half, 2 * half + 1)] if length(x, axis) % 2 else []
            x = op.Mul(op.sliced(x, axis, 0, half), op.sliced(x, axis, half, 2 * half))
        for other in odd_ones:
            x = op.Mul(x, other)
    return kept_or_not(x, m, op)


@lowering(
    "log_sum_exp",
    "a sum of powers, below their largest",
    Op("ReduceLogSumExp", "x"),
    "forbid=ReduceLogSumExp x[2,7,3]: s = Mul(x, 99.0)  y = ReduceLogSumExp(s, [1])",
)
def log_sum_exp(m: Match, op: Sketch) -> Value:
    require(m.x.dtype == TensorProto.FLOAT, m.limits.support.highest_rank(m.root) is None)
    largest = op.Clip(op.ReduceMax(m.x, axes=reduced_axes(m)), np.finfo(np.float32).min, np.finfo(np.float32).max)
    total = op.ReduceSum(op.Exp(op.Sub(m.x, largest)), axes=reduced_axes(m))
    return kept_or_not(op.Add(op.Log(total), largest), m, op)


@lowering(
    "log_softmax",
    "each distance from the largest, less the logarithm of their powers' sum",
    Op("LogSoftmax", "x"),
    "forbid=LogSoftmax x[2,7,3]: y = LogSoftmax<axis=1>(x)",
    "base=qnn opset=11 x[2,7,3]: y = LogSoftmax(x)",
)
def log_softmax(m: Match, op: Sketch) -> Value:
    """The sum is at least 1, beside which exp(-60) is nothing."""
    require(m.x.dtype in FLOATS, m.limits.support.highest_rank(m.root) is None)
    axis = m.setting("axis") % rank(m.x)
    axes = [axis] if m.opset >= 13 else list(range(axis, rank(m.x)))
    distances = op.Sub(m.x, op.ReduceMax(m.x, axes=axes))
    return op.Sub(distances, op.Log(op.ReduceSum(op.Exp(op.Clip(distances, min=-60.0, max=0.0)), axes=axes)))


@lowering(
    "log_of_the_mean",
    "the logarithm of the mean, plus that of the count",
    Op("ReduceLogSum", "x"),
    "forbid=ReduceLogSum x[2,3,4]: a = Abs(x)  y = ReduceLogSum<keepdims=0>(a, [1])",
)
def log_of_the_mean(m: Match, op: Sketch) -> Value:
    """The sum itself may be too large."""
    count = math.prod(length(m.x, axis) for axis in reduced_axes(m))
    require(m.x.dtype in FLOATS, count)
    return kept_or_not(op.Add(op.Log(op.ReduceMean(m.x, axes=reduced_axes(m))), math.log(count)), m, op)


@lowering(
    "pool_as_norm",
    "a reduction over all pixels",
    Op("GlobalAveragePool GlobalMaxPool", "x"),
    *(f"forbid=Global{kind}Pool x[2,3,4,5]: y = Global{kind}Pool(x)" for kind in ("Average", "Max")),
)
def pool_as_reduction(m: Match, op: Sketch) -> Value:
    return (op.ReduceMax if m.root.is_a("GlobalMaxPool") else op.ReduceMean)(m.x, axes=list(range(2, rank(m.x))))


@lowering(
    "first_of_the_reversed",
    "the first index on the reversed axis",
    Op("ArgMax ArgMin", "x"),
    "refuse=ArgMax.select_last_index x[3,9]: r = Round(x)  y = ArgMax<axis=1, select_last_index=1>(r)",
)
def first_of_the_reversed(m: Match, op: Sketch) -> Value:
    require(m.setting("select_last_index"))
    axis = m.setting("axis")
    return op.Sub(length(m.x, axis) - 1, op.like(m.root, _reversed(m.x, axis, op), select_last_index=None))


@lowering(
    "running_sum",
    "a product with a triangle of ones, or a plain CumSum between Slices",
    Op("CumSum", "x", Constant("at")),
    "forbid=CumSum x[2,5,3]: y = CumSum<reverse=1>(x, 1)",
    "refuse=CumSum.reverse,CumSum.exclusive x[2,5]: y = CumSum<reverse=1, exclusive=1>(x, 1)",
)
def running_sum(m: Match, op: Sketch) -> Value:
    axis, is_reversed, skips = int(m.at.array().item()) % rank(m.x), m.setting("reverse"), m.setting("exclusive")
    size = length(m.x, axis)
    if m.limits.support.ways("CumSum"):
        x = _reversed(m.x, axis, op) if is_reversed else m.x
        x = op.CumSum(op.padded(op.sliced(x, axis, 0, size - 1), axis, 1, 0) if skips else x, m.at)
        return _reversed(x, axis, op) if is_reversed else x
    require(m.x.dtype in FLOATS, size <= _LONGEST_TABLE, is_finite(m.x))
    ones = np.triu(np.ones((size, size)), int(bool(skips)))
    return op.product_along(m.x, axis, ones.T if is_reversed else ones)


@lowering(
    "hardmax",
    "an ArgMax, compared with each index",
    Op("Hardmax", "x"),
    "forbid=Hardmax x[2,5,3]: r = Round(x)  y = Hardmax<axis=1>(r)",
    "forbid=Hardmax x[2,2,5,2,3]: y = Hardmax<axis=2>(x)",
)
def hardmax(m: Match, op: Sketch) -> Value:
    axis = m.setting("axis") % rank(m.x)
    require(m.opset >= 13 or axis == rank(m.x) - 1)
    if rank(m.x) > 4:  # as the comparison has to broadcast
        shape = fixed_shape(m.x)
        x = op.reshape(m.x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
        return op.reshape(_is_the_first_largest(x, 1, op), shape)
    return _is_the_first_largest(m.x, axis, op)


def _is_the_first_largest(x: Value, axis: int, op: Sketch) -> Value:
    return op.cast(op.Equal(op.ArgMax(x, axis=axis), _along(np.arange(length(x, axis)), axis, x)), x.dtype)


@lowering(
    "one_hot",
    "a comparison with each index",
    Op("OneHot", "x", Constant("depth"), Constant("pair")),
    "forbid=OneHot i:int64[2,3]: n = Sub(i, 1)  y = OneHot<axis=1>(n, 4, [0.5,2.0])",
)
def one_hot(m: Match, op: Sketch) -> Value:
    require(m.x.dtype in INDICES, m.opset >= 11, m.limits.support.highest_rank(m.root) is None)
    depth, axis, (off, on) = int(proven(scalar_of(m.depth))), m.setting("axis") % (rank(m.x) + 1), m.pair.array()
    x = op.Unsqueeze(m.x, axes=[axis])
    is_hot = op.Or(*(op.Equal(x, _along(np.arange(depth) - back, axis, x)) for back in (0, depth)))
    return op.Where(is_hot, on, off)


@lowering(
    "on_the_last_axis",
    "the same operator on the last axis, between Transposes",
    Op(SOFTMAXES, "x"),
    "max_opset=12 opset=13 x[3,4,5]: y = Softmax<axis=1>(x)",
)
def on_the_last_axis(m: Match, op: Sketch) -> Value:
    axis = m.setting("axis") % rank(m.x)
    require(m.opset >= 13, axis < rank(m.x) - 1)
    require(m.limits.support.highest_rank(m.root) is None or m.limits.support.beyond_the_opset(m.root))
    order = [*(other for other in range(rank(m.x)) if other != axis), axis]
    return op.transpose(op.like(m.root, op.transpose(m.x, order), axis=-1), np.argsort(order).tolist())
