"""onnxruntime makes one Gemm of a MatMul and its bias, but not in attention, where the bias then takes a pass."""

import math

from layoutopt.engine import RESHAPES, Constant, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS


@law(
    Form("explicit_gemm", "a MatMul and its bias as one Gemm", default=False),
    Op("Add", Op("MatMul", "x", Constant("w")), Constant("bias")),
    "x[2,3,4] W[4,5] B[5]: m = MatMul(x, W)  y = Add(m, B)",
    stage=Stage.SPELL,
)
def explicit_gemm(m: Match, op: Sketch) -> Value:
    (*outer, depth), shape = fixed_shape(m.x), fixed_shape(m.root.result)
    require(rank(m.w) == 2, m.bias.shape == shape[-1:], len(outer) == 2, m.x.dtype in NPU_FLOATS)
    return op.reshape(op.Gemm(op.reshape(m.x, (math.prod(outer), depth)), m.w, m.bias), shape)


@law(
    explicit_gemm.form,
    Op("Add", Op(RESHAPES, Op("MatMul", "x", Constant("w"), name="product"), ...), Constant("bias")),
    "x[6,4] W[4,5] B[5]: m = MatMul(x, W)  r = Reshape(m, [2,3,5])  y = Add(r, B)",
    stage=Stage.SPELL,
)
def gemm_before_a_reshape(m: Match, op: Sketch) -> Value:
    shape = fixed_shape(m.root.result)
    require(
        rank(m.x) == rank(m.w) == 2, m.bias.shape == shape[-1:] == fixed_shape(m.product, 1), m.x.dtype in NPU_FLOATS
    )
    return op.reshape(op.Gemm(m.x, m.w, m.bias), shape)
