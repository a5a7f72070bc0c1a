"""Work on a short last axis leaves an NPU's tiles mostly empty. It runs in the shape that the data had before."""

import math

import numpy as np

from layoutopt.engine import RESHAPES, Family, Match, Op, Sketch, Stage, Value, rewrite
from layoutopt.engine.proofs import fixed_shape, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.rewrites.activations import is_activation
from layoutopt.rewrites.tiles import CHANNELS, tiles_in
from layoutopt.rules.registry import RULES

FAMILY = Family("full_tiles", "pointwise operators and sums on a last axis that fills tiles", default=False)
_POINTWISE = [name for name, rule in RULES.items() if rule.family == "pointwise" and "." not in name]
_LEAST_GAIN, _WIDEST = 2, 256


@rewrite(
    FAMILY,
    Op(_POINTWISE, ...),
    "x[1,1,8,64] z[1,64,8]: r = Reshape(x, [1,64,8])  a = Add(r, z)  y = Relu(a)",
    "x[1,8,32] z[1,8,1,1,2] G[4,1,2]: r = Reshape(x, [1,8,4,4,2])  d = Mul(r, G)  y = Add(z, d)",
    stage=Stage.FINISH,
    shares=True,
)
def full_tiles(m: Match, op: Sketch) -> Value:
    """The Reshapes around it then meet, and go."""
    shape = fixed_shape(m.root.result)
    makers = [value.producer for value in m.root.inputs if value and value.shape == shape and value.producer]
    best = proven(min((fixed_shape(n.operand()) for n in makers if n.is_a(*RESHAPES)), key=tiles_in, default=None))
    require(is_activation(m.root), best, shape, _LEAST_GAIN * tiles_in(best) <= tiles_in(shape))
    return op.reshape(op.like(m.root, *(v and _fitted(v, shape, best, op) for v in m.root.inputs)), shape)


def _fitted(operand: Value, shape: tuple[int, ...], wide: tuple[int, ...], op: Sketch) -> Value:
    """What broadcasts to `shape`, so that it broadcasts alike to `wide`."""
    if operand.shape == shape or scalar_of(operand) is not None:
        return op.reshape(operand, wide if operand.shape == shape else ())
    cut = proven(next((at for at in range(len(shape)) if math.prod(shape[at:]) == wide[-1]), None))
    own = (1,) * (len(shape) - rank(operand)) + fixed_shape(operand)
    if operand.is_constant:
        require(set(own[:cut]) <= {1})
        return op.derived(operand, lambda numbers: np.broadcast_to(numbers.reshape(own[cut:]), shape[cut:]), wide[-1:])
    period = math.prod(own[cut:])
    require(
        own[:cut] == shape[:cut],
        any(own[at:] == shape[at:] and math.prod(shape[at:]) == period for at in range(len(shape))),
    )
    return op.Tile(op.reshape(operand, (*wide[:-1], period)), [*[1] * (len(wide) - 1), wide[-1] // period])


@rewrite(
    FAMILY,
    Op("ReduceSum", Op(RESHAPES, ..., name="x")),
    "z[3,10]: r = Reshape(z, [3,5,2])  y = ReduceSum<keepdims=0>(r, [-1])",
    "z[3,12]: r = Reshape(z, [3,3,4])  y = ReduceSum(r, [1])",
    stage=Stage.LIMIT,
)
def sum_as_product(m: Match, op: Sketch) -> Value:
    (*outer, rows, columns), (axis,) = fixed_shape(m.x), m.setting("axes", [])
    require(outer, columns < CHANNELS, rows * columns <= _WIDEST, axis % rank(m.x) >= len(outer))
    require(m.x.dtype in NPU_FLOATS, m.setting("keepdims") in (0, 1), m.setting("noop_with_empty_axes", 0) in (0, 1))
    ones = np.eye(rows * columns).reshape(-1, rows, columns).sum(axis % rank(m.x) - rank(m.x))
    return op.reshape(op.MatMul(op.reshape(m.x, (*outer, rows * columns)), ones), fixed_shape(m.root.result))
