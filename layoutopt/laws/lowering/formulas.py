"""Pointwise operators for which ONNX has no body, by formulas that neither overflow nor cancel before they do."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from onnx import TensorProto, helper

from layoutopt.engine import Match, Op, Sketch, Value
from layoutopt.engine.proofs import length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import FLOATS, NPU_FLOATS
from layoutopt.laws.lowering import lowering

# artanh(erf(x)) / x as a polynomial in (x / 4) ** 2, fitted so that erf has a relative error below 1e-7.
_ERF = (2.38058297, -5.94440923, 5.74356782, -2.53865841, -0.0491076615, 1.64430488, 1.12837927)


def _cosh(x: Value, op: Sketch) -> Value:
    return op.Add(*(op.Exp(op.Add(side, -math.log(2))) for side in (x, op.Mul(x, -1))))


def _log1p(x: Value, op: Sketch) -> Value:
    """For x up to 2. What the sum rounds away is added again."""
    rounded = op.Add(x, 1)
    return op.Add(op.Log(rounded), op.Sub(x, op.Add(rounded, -1)))


def _asinh(x: Value, op: Sketch) -> Value:
    """Beyond 1, the size is taken out of the root."""
    size = op.Abs(x)
    outer, inner = op.Max(size, 1), op.Min(size, 1)
    square, small = op.Mul(inner, inner), op.Div(op.Div(1, outer), outer)
    root_less_one = op.Div(op.Add(square, op.Add(small, -1)), op.Add(op.Sqrt(op.Add(square, small)), 1))
    return op.Mul(op.Sign(x), op.Add(op.Log(outer), _log1p(op.Add(inner, root_less_one), op)))


def _asin(x: Value, op: Sketch) -> Value:
    return op.Mul(op.Atan(op.Div(x, op.Add(op.Sqrt(op.Mul(op.Sub(1, x), op.Add(x, 1))), 1))), 2)


def _erf(x: Value, op: Sketch) -> Value:
    """Beyond 4, it is 1."""
    x = op.Clip(x, min=-4.0, max=4.0)
    square = op.Mul(op.Mul(x, x), 1 / 16)
    series = op.Add(op.Mul(square, _ERF[0]), _ERF[1])
    for number in _ERF[2:]:
        series = op.Add(op.Mul(series, square), number)
    return op.Tanh(op.Mul(x, series))


FORMULAS: dict[str, Callable[[Value, Sketch], Value]] = {
    "Abs": lambda x, op: op.Max(x, op.Mul(x, -1)),
    "Acos": lambda x, op: op.Mul(op.Atan(op.Sqrt(op.Div(op.Sub(1, x), op.Add(x, 1)))), 2),
    "Acosh": lambda x, op: op.Log(op.Add(x, op.Mul(op.Sqrt(op.Add(x, -1)), op.Sqrt(op.Add(x, 1))))),
    "Asin": _asin,
    "Asinh": _asinh,
    "Atanh": lambda x, op: op.Mul(op.Sub(_log1p(x, op), _log1p(op.Mul(x, -1), op)), 0.5),
    "Ceil": lambda x, op: op.Mul(op.Floor(op.Mul(x, -1)), -1),
    "Cosh": _cosh,
    "Erf": _erf,
    "IsNaN": lambda x, op: op.Not(op.Equal(x, x)),
    "Neg": lambda x, op: op.Mul(x, -1),
    "Reciprocal": lambda x, op: op.Div(1, x),
    "Sinh": lambda x, op: op.Mul(op.Tanh(x), _cosh(x, op)),
    "Softplus": lambda x, op: op.Add(op.Relu(x), _log1p(op.Exp(op.Mul(op.Abs(x), -1)), op)),
    "Tan": lambda x, op: op.Div(op.Sin(x), op.Cos(x)),
}


@lowering(
    "formula",
    "a formula in simpler pointwise operators",
    Op(list(FORMULAS), "x"),
    *(f"forbid={name} opset=20 x[4,8]: s = Mul(x, 1.5)  y = {name}(s)" for name in FORMULAS),
)
def formula(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None)
    require(m.x.dtype != TensorProto.DOUBLE or m.root.is_a("Abs", "Ceil", "Neg", "Reciprocal"))  # kernels are lacking
    require(not (m.root.is_a("Softplus") and m.limits.support.ways("Softplus")))
    return FORMULAS[m.root.op_type](m.x, op)


@lowering(
    "comparisons",
    "comparisons",
    Op("IsInf Sign", "x"),
    "forbid=IsInf x[2,3]: d = Div(x, 0.0)  y = IsInf<detect_negative=0>(d)",
    "forbid=Sign x:int32[4,5] z:int32[5]: d = Sub(x, z)  y = Sign(d)",
)
def comparisons(m: Match, op: Sketch) -> Value:
    if m.root.is_a("Sign"):
        require(m.x.dtype not in FLOATS)  # NaN would be lost
        return op.Sub(op.cast(op.Greater(m.x, 0), m.x.dtype), op.cast(op.Less(m.x, 0), m.x.dtype))
    signs = [sign for sign, name in ((1, "detect_positive"), (-1, "detect_negative")) if m.setting(name)]
    require(signs, m.x.dtype in NPU_FLOATS)
    x = op.Abs(m.x) if signs[1:] else op.Mul(m.x, signs[0])
    # A chip that saturates has nothing that equals infinity, but what stands for it exceeds every bound.
    excess = op.Sub(x, op.Clip(x, 0, np.finfo(helper.tensor_dtype_to_np_dtype(x.dtype)).max))
    return op.Or(op.Equal(x, math.inf), op.Greater(excess, 0))


@lowering(
    "logic",
    "Xor and Not",
    Op("Equal", "a", "b"),
    "forbid=Equal x[4,5] z[5]: a = Less(x, 0.0)  b = Less(z, 0.0)  y = Equal(a, b)",
)
def equal_flags(m: Match, op: Sketch) -> Value:
    require(m.a.dtype == TensorProto.BOOL)
    return op.Not(op.Xor(m.a, m.b))


@lowering("sums", "Adds", Op("Sum Mean", ...), "forbid=Mean a[2,3] b[3] c[2,1]: y = Mean(a, b, c)")
def sums(m: Match, op: Sketch) -> Value:
    terms = map(m.root.operand, range(len(m.root.inputs)))
    return reduce(op.Add, (op.Mul(term, 1 / len(m.root.inputs)) if m.root.is_a("Mean") else term for term in terms))


@lowering(
    "scale_and_shift",
    "a Mul and an Add",
    Op("BatchNormalization", "x", "gain", "shift", "mean", "variance"),
    "forbid=BatchNormalization x[2,3,4] G[3] B[3] M[3]: y = BatchNormalization(x, G, B, M, [0.5,1.0,2.0])",
)
def scale_and_shift(m: Match, op: Sketch) -> Value:
    require(
        not any(m.root.outputs[1:]), m.setting("momentum") is not None, m.limits.support.highest_rank(m.root) is None
    )
    gain, per_channel = op.Div(m.gain, op.Sqrt(op.Add(m.variance, m.setting("epsilon")))), [1] * (rank(m.x) - 2)
    gain, mean, shift = (op.reshape(each, (length(m.x, 1), *per_channel)) for each in (gain, m.mean, m.shift))
    return op.Add(op.Mul(op.Sub(m.x, mean), gain), shift)


@lowering(
    "plain_gemm",
    "a MatMul, with its factors and its bias apart",
    Op("Gemm", "a", "b", "c?"),
    "forbid=Gemm x[3,4] W[4,4] B[4]: y = Gemm<alpha=2.0, beta=0.5>(x, W, B)",
    "forbid=Gemm x[3,4] z[5,4]: y = Gemm<alpha=0.01, transB=1>(x, z)",
)
def plain_gemm(m: Match, op: Sketch) -> Value:
    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else op.Mul(value, factor)

    a, b = (op.Transpose(x, perm=[1, 0]) if m.setting(name) else x for x, name in ((m.a, "transA"), (m.b, "transB")))
    alpha, beta = m.setting("alpha"), m.setting("beta")
    # A small factor goes in first, as the product without it may be too large.
    product = op.MatMul(a, scaled(b, alpha)) if abs(alpha) < 1 else scaled(op.MatMul(a, b), alpha)
    return op.Add(product, scaled(m.c, beta)) if m.get("c") and beta else product


@lowering(
    "no_dropout",
    "nothing, outside training",
    Op("Dropout", "x", "ratio?", "training?"),
    "forbid=Dropout x[2,3]: r = Relu(x)  d = Dropout(r, 0.5)  y = Abs(d)",
)
def no_dropout(m: Match, op: Sketch) -> Value:
    m.setting("seed"), m.setting("ratio")
    require(m.opset >= 7, not m.get("training") or not proven(scalar_of(m.training)))
    return m.x
