"""HardSwish in its formula takes four passes through memory. As one operator, the Conv before it takes it in."""

from layoutopt.engine import Constant, Form, Match, Op, Replacement, Sketch, Stage, law
from layoutopt.engine.proofs import require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.activations import multiple_of

_FIRST_OPSET = 14
_CLIPPED = "x[4,9]: s = Mul(x, 3.0)  a = Add(s, 3.0)  c = Clip(a, 0.0, 6.0)  "


@law(
    Form("hard_swish", "a spelled-out HardSwish as one operator", default=False),
    Op("Clip", Op("Add", "x", Constant("three"))),
    _CLIPPED + "m = Mul(s, c)  y = Div(m, 6.0)",
    "opset=13 " + _CLIPPED + "m = Mul(c, 0.16666667)  y = Mul(s, m)",
    stage=Stage.RECOGNISE,
)
def hard_swish(m: Match, op: Sketch) -> Replacement:
    require(scalar_of(m.three) == 3, m.setting("min") == 0, m.setting("max") == 6, m.x.dtype in NPU_FLOATS)
    result, scale = multiple_of(m.x, m.root.result, (0, 1 / 6), m.index)
    y = op.HardSwish(m.x) if m.opset >= _FIRST_OPSET else op.Mul(m.x, op.HardSigmoid(m.x, alpha=1 / 6))
    return {result: y if scale == 1 else op.Mul(y, scale)}
