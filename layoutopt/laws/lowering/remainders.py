"""Mod, where a formula gives it exactly."""

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Constant, Match, Op, Sketch, Value
from layoutopt.engine.proofs import proven, require
from layoutopt.graph.dtypes import INDICES, NPU_FLOATS
from layoutopt.laws.lowering import lowering

_ABOUT = "remainder", "a quotient, a product and a difference, for integers or a divisor that is a power of two"


@lowering(
    *_ABOUT,
    Op("Mod", "x", "divisor"),
    "forbid=Mod i:int64[4,8] j:int64[8]: d = Sub(i, j)  s = Mul(d, 23)  y = Mod(s, 7)",
    "forbid=Mod i:int64[4,8] j:int64[8]: d = Sub(i, j)  s = Mul(d, 23)  y = Mod<fmod=1>(s, -7)",
    "forbid=Mod i:int64[4,8] j:int64[4,8]: s = Sub(i, 9)  t = Mul(j, 6)  d = Sub(t, 3)  y = Mod(s, d)",
)
def whole_remainder(m: Match, op: Sketch) -> Value:
    """Div rounds towards 0, as `fmod` does. Without that, the remainder takes the divisor's sign."""
    require(m.x.dtype in INDICES)
    if m.divisor.is_constant:  # an NPU narrows integers to 32 bits, and a larger divisor tells of a hash
        require(m.divisor.array().all(), np.all(np.abs(m.divisor.array()) <= np.iinfo(np.int32).max))
    rest = op.Sub(m.x, op.Mul(op.Div(m.x, m.divisor), m.divisor))
    if m.setting("fmod"):
        return rest
    if m.divisor.is_constant and np.all(m.divisor.array() > 0):
        is_opposed = op.Less(rest, 0)
    else:
        is_opposed = op.Less(op.Where(op.Less(m.divisor, 0), op.Mul(rest, -1), rest), 0)
    return op.Where(is_opposed, op.Add(rest, m.divisor), rest)


@lowering(
    *_ABOUT,
    Op("Mod", "x", Constant("divisor")),
    "forbid=Mod x[4,8]: s = Mul(x, 8.0)  y = Mod<fmod=1>(s, 2.0)",
)
def binary_remainder(m: Match, op: Sketch) -> Value:
    """A remainder lives on the last digits. An input or an index keeps those only if it stays off the chip."""
    divisor, maker = np.abs(m.divisor.array()), proven(m.x.producer)
    require(m.setting("fmod"), m.x.dtype in NPU_FLOATS, not maker.is_a("Cast") or m.x.dtype == TensorProto.FLOAT16)
    require(np.all((np.frexp(divisor)[0] == 0.5) & (divisor >= 1)))
    size = op.Abs(m.x)
    return op.Mul(op.Sub(size, op.Mul(op.Floor(op.Mul(size, 1 / divisor)), divisor)), op.Sign(m.x))
