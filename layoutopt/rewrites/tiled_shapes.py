"""Pointwise operators run in the shape that their data has already, so that the Reshapes around them meet and go."""

from layoutopt.engine import RESHAPES, Family, Match, Op, Sketch, Stage, Value, rewrite
from layoutopt.engine.proofs import fixed_shape, proven, require, scalar_of
from layoutopt.rewrites.activations import is_activation
from layoutopt.rewrites.tiles import tiles_in
from layoutopt.rules.registry import RULES

_POINTWISE = [name for name, rule in RULES.items() if rule.family == "pointwise" and "." not in name]
_LEAST_GAIN = 2


@rewrite(
    Family("full_tiles", "a pointwise operator before the Reshape that leaves tiles mostly empty", default=False),
    Op(_POINTWISE, ...),
    "x[1,1,8,64] z[1,64,8]: r = Reshape(x, [1,64,8])  a = Add(r, z)  y = Relu(a)",
    stage=Stage.FINISH,
    shares=True,
)
def full_tiles(m: Match, op: Sketch) -> Value:
    shape, operands = (
        fixed_shape(m.root.result),
        [value for value in m.root.inputs if value and scalar_of(value) is None],
    )
    require(is_activation(m.root), all(value.shape == shape for value in operands))
    sources = [fixed_shape(node.operand()) for v in operands if (node := v.producer) and node.is_a(*RESHAPES)]
    best = proven(min(sources, key=tiles_in, default=None))
    require(_LEAST_GAIN * tiles_in(best) <= tiles_in(shape))
    inputs = [value and op.reshape(value, best if value in operands else ()) for value in m.root.inputs]
    return op.reshape(op.like(m.root, *inputs), shape)
