"""An NPU computes a curve fast only as its matrix unit writes a result. The sum of two halves is such a result."""

from layoutopt.engine import Form, Match, Op, Replacement, Sketch, law
from layoutopt.engine.proofs import proven, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.activations import activation_of
from layoutopt.laws.gelu import is_usual_gelu


@law(
    Form("gelu_host", "a GELU or Tanh behind a sum that changes nothing, which takes it in", default=False),
    Op("Gelu Erf Tanh HardSwish", ...),
    "opset=20 x[1,4,3,3] W[4,2,1,1]: c = Conv<group=2>(x, W)  y = Gelu(c)",
    "x[2,3,4] G[4]: n = LayerNormalization(x, G)  d = Div(n, 1.4142135)  e = Erf(d)  a = Add(e, 1.0)  p = Mul(n, a)"
    "  y = Mul(p, 0.5)",
)
def gelu_host(m: Match, op: Sketch) -> Replacement:
    """Not for a Sigmoid or Swish, which has fewer digits there."""
    require(not m.root.is_a("Erf") or is_usual_gelu(m.root, m.index))
    x = proven(m.root.operand().producer).operand() if m.root.is_a("Erf") else m.root.operand()
    nodes = activation_of(x, m.index) or [m.root]
    require(m.root in nodes, x.dtype in NPU_FLOATS, nodes[1:] or not m.root.is_a("Erf"))
    require(not (x.producer and x.producer.is_a("Add") and x.producer.input(0) is x.producer.input(1)))
    half = op.Mul(x, 0.5)
    return {nodes[-1].result: op.repeat(nodes, {x: op.Add(half, half)})[nodes[-1].result]}
