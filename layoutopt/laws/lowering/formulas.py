"""Pointwise operators for which ONNX has no body, by formulas that neither overflow nor cancel before they do."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Constant, Match, Op, Sketch, Value
from layoutopt.engine.proofs import length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import FLOATS
from layoutopt.laws.lowering import lowering


def _cosh(x: Value, op: Sketch) -> Value:
    return op.Add(*(op.Exp(op.Add(side, -math.log(2))) for side in (x, op.Mul(x, -1))))


def _asinh(x: Value, op: Sketch) -> Value:
    """Beyond 1, the size is taken out of the root."""
    size = op.Abs(x)
    outer, inner = op.Max(size, 1), op.Min(size, 1)
    root = op.Sqrt(op.Add(op.Mul(inner, inner), op.Div(op.Div(1, outer), outer)))
    return op.Mul(op.Sign(x), op.Add(op.Log(outer), op.Log(op.Add(inner, root))))


def _asin(x: Value, op: Sketch) -> Value:
    return op.Mul(op.Atan(op.Div(x, op.Add(op.Sqrt(op.Mul(op.Sub(1, x), op.Add(x, 1))), 1))), 2)


def _erf(x: Value, op: Sketch) -> Value:
    """From GELU. erf(x) / x is even and, to float32's precision, constant below 2 ** -11. Beyond 4, erf is 1."""
    x = op.Clip(x, -4, 4)
    size = op.Clip(op.Abs(x), 2**-11, 4)
    erf = op.Add(op.Div(op.Mul(op.Gelu(op.Mul(size, math.sqrt(2))), math.sqrt(2)), size), -1)
    return op.Mul(erf, op.Div(x, size))


FORMULAS: dict[str, Callable[[Value, Sketch], Value]] = {
    "Abs": lambda x, op: op.Max(x, op.Mul(x, -1)),
    "Acos": lambda x, op: op.Mul(op.Atan(op.Sqrt(op.Div(op.Sub(1, x), op.Add(x, 1)))), 2),
    "Acosh": lambda x, op: op.Log(op.Add(x, op.Mul(op.Sqrt(op.Add(x, -1)), op.Sqrt(op.Add(x, 1))))),
    "Asin": _asin,
    "Asinh": _asinh,
    "Atanh": lambda x, op: op.Mul(op.Log(op.Div(op.Add(x, 1), op.Sub(1, x))), 0.5),
    "Ceil": lambda x, op: op.Mul(op.Floor(op.Mul(x, -1)), -1),
    "Cosh": _cosh,
    "Erf": _erf,
    "IsNaN": lambda x, op: op.Not(op.Equal(x, x)),
    "Neg": lambda x, op: op.Mul(x, -1),
    "Reciprocal": lambda x, op: op.Div(1, x),
    "Sinh": lambda x, op: op.Mul(op.Tanh(x), _cosh(x, op)),
    "Softplus": lambda x, op: op.Add(op.Relu(x), op.Log(op.Add(op.Exp(op.Mul(op.Abs(x), -1)), 1))),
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
    require(signs)
    return reduce(op.Or, (op.Equal(m.x, sign * math.inf) for sign in signs))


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
    total = reduce(op.Add, map(m.root.operand, range(len(m.root.inputs))))
    return op.Mul(total, 1 / len(m.root.inputs)) if m.root.is_a("Mean") else total


@lowering(
    "remainder",
    "Floor and products, for a constant divisor; exact up to 4,096 times that divisor",
    Op("Mod", "x", Constant("divisor")),
    "forbid=Mod x[4,8]: s = Mul(x, 9.0)  y = Mod<fmod=1>(s, 0.7)",
)
def remainder(m: Match, op: Sketch) -> Value:
    """The divisor is taken in two halves, whose products with the quotient are not rounded."""
    divisor = np.abs(m.divisor.array())
    require(m.setting("fmod"), m.x.dtype == TensorProto.FLOAT, np.all((divisor > 0) & np.isfinite(divisor)))
    high = (divisor.view(np.uint32) & np.uint32(0xFFFFF000)).view(np.float32)
    rest = op.Abs(m.x)
    quotient = op.Floor(op.Div(rest, divisor))
    for part in (high, divisor - high):
        rest = op.Add(rest, op.Mul(quotient, -part)) if part.any() else rest
    if np.any(np.frexp(divisor)[0] != 0.5):  # the quotient may have been rounded up to a whole number
        rest = op.Where(op.Less(rest, 0), op.Add(rest, divisor), rest)
    return op.Mul(rest, op.Sign(m.x))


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
)
def plain_gemm(m: Match, op: Sketch) -> Value:
    def scaled(value: Value, factor: float) -> Value:
        return value if factor == 1 else op.Mul(value, factor)

    a, b = (op.Transpose(x, perm=[1, 0]) if m.setting(name) else x for x, name in ((m.a, "transA"), (m.b, "transB")))
    product, beta = scaled(op.MatMul(a, b), m.setting("alpha")), m.setting("beta")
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
