"""LayerNorm is slow on an NPU unless its width fills whole tiles. Copies of a row have the row's mean and variance."""

import numpy as np

from layoutopt.engine import Constant, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import is_finite, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS


@law(
    Form("aligned_norm", "LayerNorm on several copies of its features, side by side", default=False),
    Op("LayerNormalization", "x", Constant("gain"), "shift?"),
    "x[2,3,5,12] G[12] B[12]: y = LayerNormalization<epsilon=0.125>(x, G, B)",
    stage=Stage.FINISH,
    over=(2, 4),
)
def aligned_norm(m: Match, op: Sketch, copies: int) -> Value:
    width, affine = length(m.x, -1), [m.gain, *filter(None, [m.get("shift")])]
    require(m.setting("axis") in (-1, rank(m.x) - 1), m.x.dtype in NPU_FLOATS, is_finite(m.x), rank(m.x) > 1)
    require(not any(m.root.outputs[1:]), all(value.is_constant and value.shape == (width,) for value in affine))
    wide = op.MatMul(m.x, op.table((width, copies * width), lambda: np.tile(np.eye(width), copies), m.x.dtype))
    normalised = op.like(m.root, wide, *(op.taken(value, 0, np.tile(range(width), copies)) for value in affine))
    return op.MatMul(normalised, op.table((copies * width, width), lambda: np.eye(copies * width, width), m.x.dtype))
