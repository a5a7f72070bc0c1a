"""A constant as the second operand. Compilers fuse and broadcast it only there, and one fails on RMSNorm otherwise."""

from layoutopt.engine import Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import require


@law(
    Form("constant_second", "a constant as the second operand of Add or Mul", default=False),
    Op("Add Mul", ...),
    "x[2,3] G[3]: s = Mul(x, x)  n = Mul(G, s)  y = Add(G, n)",
    stage=Stage.RECOGNISE,
)
def constant_second(m: Match, op: Sketch) -> Value:
    first, second = m.root.operand(0), m.root.operand(1)
    require(not first.varies, second.varies, m.opset >= 7)
    adder, maker = m.index.only_reader(m.root.result), second.producer
    is_affine = adder and adder.is_a("Add") and not all(value and value.varies for value in adder.inputs)
    require(
        m.root.is_a("Add") or is_affine or (maker and maker.is_a("Mul", "Div", "Cast"))
    )  # a lone scale gains nothing
    return op.like(m.root, second, first)
