"""Operators whose kernel is right only on some numbers, behind nodes that keep the others away; and spellings
that step around a compiler's own faults."""

import math

import numpy as np
from onnx import TensorProto

from layoutopt.engine import RESHAPES, Constant, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import FLOATS, INDICES, NPU_FLOATS
from layoutopt.laws.lowering import lowering

_NARROW = 32


@lowering(
    "square_of_half",
    "the square of the Exp of half of it, within bounds that change nothing",
    Op("Exp", "x"),
    "base=qnn x[4,8]: y = Exp(x)",
)
def square_of_half(m: Match, op: Sketch) -> Value:
    """For a kernel that goes wrong where float32's exponent ends. There exp(120) is infinite and exp(-120) is 0."""
    require(m.x.dtype in NPU_FLOATS, m.limits.support.highest_rank(m.root) is None)
    root = op.Exp(op.Clip(op.Mul(m.x, 0.5), min=-60.0, max=60.0))
    return op.Mul(root, root)


@lowering(
    "bounded_softplus",
    "the same operator from -87 up, below which it is 0 to within 2e-38",
    Op("Softplus", "x"),
    "base=qnn x[4,8]: y = Softplus(x)",
)
def bounded_softplus(m: Match, op: Sketch) -> Value:
    require(m.x.dtype in NPU_FLOATS, m.limits.support.highest_rank(m.root) is None)
    return op.Softplus(op.Clip(m.x, min=-87.0))


@lowering(
    "factor_in_two",
    "a product with a power of two, and one with the rest",
    Op("Mul Div", "x", Constant("number")),
    "base=qnn x[4,8]: y = Div(x, 65535.0)",
    "base=qnn x[4,8]: y = Mul(-1e5, x)",
)
def factor_in_two(m: Match, op: Sketch) -> Value:
    number = proven(scalar_of(m.number))
    require(m.x.dtype == TensorProto.FLOAT, m.limits.support.highest_rank(m.root) is None, math.isfinite(number))
    half = 2.0 ** round(math.log2(abs(number)) / 2)
    return op.like(m.root, op.like(m.root, m.x, half), m.number.array() / half)


@lowering(
    "from_the_front",
    "the same operator with each negative index counted from the front",
    Op("Gather GatherElements ScatterElements ScatterND", "x", "at", ...),
    "base=qnn x[3,5] i:int64[3,2]: n = Sub(i, 1)  y = GatherElements<axis=1>(x, n)",
    "base=qnn x[3,5,2] i:int64[1,2] u[1,2]: n = Sub(i, [2,0])  y = ScatterND(x, n, u)",
)
def from_the_front(m: Match, op: Sketch) -> Value:
    require(not m.at.is_constant, m.limits.support.highest_rank(m.root) is None)
    axes = range(length(m.at, -1)) if m.root.is_a("ScatterND") else [m.setting("axis")]
    sizes = [length(m.x, axis) for axis in axes]
    return op.like(m.root, m.x, op.Where(op.Less(m.at, 0), op.Add(m.at, sizes if sizes[1:] else sizes[0]), m.at))


@lowering(
    "not_zero",
    "a comparison with 0, for an integer that becomes a boolean",
    Op("Cast", "x"),
    "base=qnn i:int64[4,8]: n = Sub(i, 1)  y = Cast<to=9>(n)",
)
def not_zero(m: Match, op: Sketch) -> Value:
    require(m.setting("to") == TensorProto.BOOL, m.x.dtype in INDICES, m.opset >= 11)
    return op.Not(op.Equal(m.x, 0))


@law(
    Form(
        "pads_apart",
        "a Pad in two steps, where one would leave part of a tile unfilled",
        default=False,
        keeps_in_range=True,
    ),
    Op("Pad", "x", "widths", "filler?"),
    "x[1,4,8,8]: y = Pad(x, [0,0,1,0,0,0,1,2], 0.5)",
    stage=Stage.LIMIT,  # only then is it known which axis is the last on the chip
)
def pads_apart(m: Match, op: Sketch) -> Value:
    """A kernel that lengthens the last axis within its tile forgets to fill that, if another axis grows too."""
    pads = np.reshape(m.setting("pads"), (2, rank(m.x)))
    require(m.setting("mode") == "constant", m.x.dtype in FLOATS, pads.min() >= 0)
    require(not pads[0, -1], pads[1, -1], pads[1, :-1].any())
    last = np.zeros_like(pads)
    last[1, -1] = pads[1, -1]
    return op.like(m.root, op.like(m.root, m.x, op.operand((pads - last).ravel())), op.operand(last.ravel()))


@law(
    Form(
        "batched_weight",
        "a weight with a batch axis, for a linear layer on each group of a token's features",
        default=False,
        keeps_in_range=True,
    ),
    Op(RESHAPES, Op("MatMul", Op(RESHAPES, "whole", ..., name="x"), Constant("w"), name="product"), ...),
    "x[1,3,8] W[4,5]: r = Reshape(x, [1,3,2,4])  p = MatMul(r, W)  y = Reshape(p, [1,3,10])",
    stage=Stage.SPELL,
)
def batched_weight(m: Match, op: Sketch) -> Value:
    """A compiler takes the two Reshapes for a pair that cancels, and then fails on the matrix."""
    old, new = fixed_shape(m.whole), fixed_shape(m.root.result)
    require(rank(m.w) == 2, old, new, old[-1:] != fixed_shape(m.x)[-1:], math.prod(old[:-1]) == math.prod(new[:-1]))
    return op.reshape(op.MatMul(m.x, op.reshape(m.w, (1, *fixed_shape(m.w)))), new)


@law(
    Form("norm_of_rows", "a narrow RMSNorm on a plain list of rows", default=False, keeps_in_range=True),
    Op("RMSNormalization", "x", "gain"),
    "opset=23 x[1,9,2,4] W[4]: y = RMSNormalization(x, W)",
    stage=Stage.SPELL,
)
def norm_of_rows(m: Match, op: Sketch) -> Value:
    """A kernel for rows that fit into one tile mixes them up, if they come as a tall and narrow image."""
    *outer, width = shape = fixed_shape(m.x)
    require(math.prod(outer[:-1]) > 1, 0 < width <= _NARROW, m.gain.shape == (width,))
    require(m.setting("axis") in (-1, len(outer)))
    return op.reshape(op.like(m.root, op.reshape(m.x, (math.prod(outer), width)), axis=-1), shape)
