"""LayerNorm is slow on an NPU unless its width fills whole tiles.

Copies of the mean change neither the mean nor the sum of squares, so only gain and epsilon need a factor.
"""

import math

import numpy as np

from layoutopt.algebra.sizes import product, sample
from layoutopt.engine import Constant, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.tiles import CHANNELS

_WIDEST, _FEWEST_ROWS = 512, 512


@law(
    Form("aligned_norm", "LayerNorm on a multiple of 32 features, with copies of the mean appended", default=False),
    Op("LayerNormalization", "x", Constant("gain"), "shift?"),
    "x[2,16,17,12] G[12] B[12]: y = LayerNormalization<epsilon=0.125>(x, G, B)",
    stage=Stage.FINISH,
)
def aligned_norm(m: Match, op: Sketch) -> Value:
    width, affine = length(m.x, -1), [m.gain, *filter(None, [m.get("shift")])]
    more = -width % CHANNELS
    require(more, width < _WIDEST, m.setting("axis") in (-1, rank(m.x) - 1), m.x.dtype in NPU_FLOATS)
    require(not any(m.root.outputs[1:]), all(value.shape == (width,) for value in affine))
    require(sample(product(known_shape(m.x)[:-1])) >= _FEWEST_ROWS)
    share = width / (width + more)
    wide = op.MatMul(m.x, np.hstack([np.eye(width), np.full((width, more), 1 / width)]))
    affine = [op.padded(value, 0, 0, more) for value in (op.Mul(m.gain, math.sqrt(share)), *affine[1:])]
    return op.MatMul(op.like(m.root, wide, *affine, epsilon=m.setting("epsilon") * share), np.eye(width + more, width))


@law(
    aligned_norm.form,
    Op("MatMul", Op("MatMul", "x", Constant("first")), Constant("second")),
    "x[2,3,4] A[4,2]: m = MatMul(x, A)  y = MatMul(m, [[1.0,0.0,0.5],[0.0,1.0,0.5]])",
    stage=Stage.FINISH,
)
def one_product(m: Match, op: Sketch) -> Value:
    """Such a widening or narrowing joins the layer beside it."""
    require(rank(m.first) == rank(m.second) == 2, m.x.dtype in NPU_FLOATS)
    require(
        any(
            max(matrix.shape) - min(matrix.shape) < CHANNELS and _only_copies(matrix)
            for matrix in (m.first.array(), m.second.array())
        )
    )
    return op.MatMul(m.x, op.MatMul(m.first, m.second))


def _only_copies(matrix: np.ndarray) -> bool:
    size = min(matrix.shape)
    return matrix.shape[0] != matrix.shape[1] and np.array_equal(matrix[:size, :size], np.eye(size))
