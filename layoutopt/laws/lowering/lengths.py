"""Norms of vectors, by formulas whose powers stay within float16 wherever the norm does."""

from collections.abc import Sequence

from layoutopt.engine import Match, Op, Sketch, Stage, Value
from layoutopt.engine.proofs import is_finite, known_shape, rank, require
from layoutopt.graph.dtypes import FLOATS, NPU_FLOATS
from layoutopt.laws.lowering import lowering
from layoutopt.laws.lowering.reductions import kept_or_not, reduced_axes

_LARGEST_SCALE = 2.0**14
"""A chip divides by multiplying with the reciprocal, which float16 holds at full precision up to here."""


def _scaled(x: Value, axes: Sequence[int], op: Sketch) -> tuple[Value, Value]:
    """`x` over its largest size, and that size. Any other positive number would be as exact."""
    require(x.dtype in FLOATS, 0 not in known_shape(x))
    scale = op.Clip(op.ReduceMax(op.Abs(x), axes=axes), min=1 / _LARGEST_SCALE, max=_LARGEST_SCALE)
    return op.Div(x, scale), scale


def _plain_norm(x: Value, axes: Sequence[int], power: int, op: Sketch) -> Value:
    require(power > 0)
    if power == 2:
        return op.Sqrt(op.ReduceSum(op.Mul(x, x), axes=axes))
    if power == 1:
        return op.ReduceSum(op.Abs(x), axes=axes)
    exponent, inverse = (op.operand(float(number), x.dtype) for number in (power, 1 / power))
    return op.Pow(op.ReduceSum(op.Pow(op.Abs(x), exponent), axes=axes), inverse)


def _norm(m: Match, axes: Sequence[int], power: int, op: Sketch) -> Value:
    x, has_kernel = m.x, m.limits.support.ways("LpNormalization") and m.x.dtype in NPU_FLOATS
    if power == 1:
        return _plain_norm(x, axes, 1, op)
    if power == 2 and has_kernel and not axes[1:] and is_finite(x):
        return op.ReduceSum(op.Mul(x, op.LpNormalization(x, axis=axes[0])), axes=axes)
    x, scale = _scaled(x, axes, op)
    return op.Mul(_plain_norm(x, axes, power, op), scale)


@lowering(
    "scaled_norm",
    "a sum of products with the unit vector, or the norm of the data over its largest size",
    Op("ReduceL2", "x"),
    "forbid=ReduceL2 x[2,3,40]: y = ReduceL2<keepdims=0>(x, [2])",
    "forbid=ReduceL2 x[2,3,4,5]: y = ReduceL2(x, [1,3])",
    stage=Stage.FINISH,  # other laws may do without the norm
)
def scaled_norm(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None)
    return kept_or_not(_norm(m, reduced_axes(m), 2, op), m, op)


@lowering(
    "scaled_norm",
    scaled_norm.form.description,
    Op("GlobalLpPool", "x"),
    "forbid=GlobalLpPool x[2,3,4,5]: y = GlobalLpPool<p=3>(x)",
)
def pooled_norm(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None)
    return _norm(m, list(range(2, rank(m.x))), m.setting("p"), op)


@lowering(
    "over_its_norm",
    "a division by the norm",
    Op("LpNormalization", "x"),
    "forbid=LpNormalization x[2,3,4]: r = Relu(x)  y = LpNormalization<p=1, axis=1>(r)",
    "forbid=LpNormalization x[2,3,4]: y = LpNormalization(x)",
)
def over_its_norm(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None)
    axes = [m.setting("axis") % rank(m.x)]
    x, _ = _scaled(m.x, axes, op)
    norm = _plain_norm(x, axes, m.setting("p"), op)
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))
