"""A linear layer as a 1x1 Conv. An NPU may take a scale per channel for a Conv's weight, and for no product's."""

import math

from layoutopt.engine import Constant, Form, Match, Op, Replacement, Sketch, Stage, law
from layoutopt.engine.proofs import fixed_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.linear import bias_behind

_ROWS = 8
"""Any number would be right. An image of several rows fills an NPU's tiles, and a line does not."""


@law(
    Form("linear_as_conv", "a linear layer as a 1x1 Conv, whose weight is quantised per channel", default=False),
    Op("MatMul Gemm", "x", Constant("w"), "bias?"),
    "x[2,8,4] W[4,5] B[5]: m = MatMul(x, W)  y = Add(m, B)",
    "x[3,4] W[4,4] B[4]: y = Gemm<transB=1>(x, W, B)",
    stage=Stage.SPELL,
)
def linear_as_conv(m: Match, op: Sketch) -> Replacement:
    (*outer, depth), shape = fixed_shape(m.x), fixed_shape(m.root.result)
    require(outer, rank(m.w) == 2, m.x.dtype in NPU_FLOATS, m.x.varies)
    weight = m.w if m.root.is_a("Gemm") and m.setting("transB") else op.Transpose(m.w, perm=[1, 0])
    bias, result = (m.bias, m.root.result) if m.get("bias") else bias_behind(m.root.result, m.index)
    require(
        bias is None or (bias.is_constant and bias.shape in {(1,) * axes + shape[-1:] for axes in range(len(shape))})
    )
    tokens = math.prod(outer)
    rows = _ROWS if tokens % _ROWS == 0 and tokens > _ROWS else 1
    image = op.reshape(m.x, (*outer, depth) if len(outer) == 3 else (1, rows, tokens // rows, depth))
    weight, bias = op.reshape(weight, (length(weight, 0), depth, 1, 1)), bias and op.reshape(bias, shape[-1:])
    return {
        result: op.reshape(op.transpose(op.Conv(op.transpose(image, (0, 3, 1, 2)), weight, bias), (0, 2, 3, 1)), shape)
    }
