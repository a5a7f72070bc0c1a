"""Clears away what hides the other forms: arithmetic on known sizes, nodes that do nothing, and runs of Reshapes."""

from functools import partial

import numpy as np

from layoutopt.engine import RESHAPES, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, proven, require
from layoutopt.graph.quantisation import borders_quantisers, unrounded
from layoutopt.laws.fusion import is_in_a_group_norm
from layoutopt.shapes.contents import FOLLOWED, slices

TIDY = Form("tidy", "constants computed ahead, idle nodes dropped and runs of Reshapes merged", default=False)
_tidy = partial(law, TIDY, stage=Stage.SIMPLIFY)
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


@_tidy(Op(sorted(FOLLOWED), ...), "x[2,3] z[6]: s = Shape(x)  y = Reshape(z, s)", in_quantised=True)
def known(m: Match, op: Sketch) -> Value:
    require(m.root.result not in m.index.exported)
    return op.constant(proven(m.root.result.numbers), "known")


@_tidy(
    Op(list(_NEUTRAL), "x", "other"),
    "x[2,3]: m = Mul(1.0, x)  s = Sub(m, 0.0)  y = Relu(s)",
    "x[2,3]: z = Expand([0.0], [2,3])  s = Add(x, z)  y = Relu(s)",
)
def neutral(m: Match, op: Sketch) -> Value:
    """Such as a mask that masks nothing. A GroupNorm is fused only with its Mul and its Add."""
    maker = m.other.producer
    unit = maker.operand() if maker and maker.is_a("Expand") else m.other
    require(unit.is_constant and m.x.shape == known_shape(m.root.result))
    require(np.all(unit.array() == _NEUTRAL[m.root.op_type]) and not is_in_a_group_norm(m.root))
    return m.x


@_tidy(
    Op(["Identity", "Cast", "Expand", "Tile", "Concat", "Pad", "Slice", *RESHAPES], "x", ...),
    "x[2,3]: s = Slice(x, [0], [9], [1], [1])  p = Pad(s, [0,0,0,0])  c = Cast<to=1>(p)  y = Relu(c)",
)
def idle(m: Match, op: Sketch) -> Value:
    result = m.root.result
    require(m.x.dtype, m.x.dtype == result.dtype, m.x.shape == known_shape(result), result not in m.index.exported)
    require(not m.root.is_a("Pad") or not any(m.setting("pads")), not m.root.is_a("Concat") or not m.root.inputs[1:])
    require(not m.root.is_a("Slice") or {step for *_, step in slices(m.root) or ()} == {1})
    return m.x


@_tidy(Op(RESHAPES, "x"), "x[2,3,4]: r = Reshape(x, [6,4])  y = Unsqueeze(r, [0])", in_quantised=True)
def run_of_reshapes(m: Match, op: Sketch) -> Value:
    between = unrounded(m.x)
    first = proven(between.producer)
    require(first.is_a(*RESHAPES), between is not m.x or not borders_quantisers([first, m.root], m.index))
    return op.reshape(first.operand(), known_shape(m.root.result))


@_tidy(Op("Add Sub Mul Div", ...), "x[2,3] z[2,1]: e = Expand(z, [2,3])  y = Div(x, e)")
def broadcasts_itself(m: Match, op: Sketch) -> Value:
    operands = m.root.operand(0), m.root.operand(1)
    (expanded,) = (v for v in operands if v.varies and v.producer and v.producer.is_a("Expand"))
    require(m.opset >= 7, all(value.shape == known_shape(m.root.result) for value in operands))
    return op.like(m.root, *(proven(v.producer).operand() if v is expanded else v for v in operands))
