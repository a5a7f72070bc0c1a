"""An NPU computes GELU fast only as it writes a Conv's or a product's result. One that changes nothing takes it in."""

import numpy as np

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import length, proven, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.activations import activation_of
from layoutopt.laws.channels import channel_axis
from layoutopt.laws.fusion import takes_in_gelu
from layoutopt.laws.gelu import is_usual_gelu

_WIDEST = 1024


@law(
    Form("gelu_host", "a Conv or product that changes nothing, to take in a GELU", default=False),
    Op("Gelu Erf", ...),
    "opset=20 x[1,4,3,3] W[4,2,1,1]: c = Conv<group=2>(x, W)  y = Gelu(c)",
    "x[2,3,4] G[4]: n = LayerNormalization(x, G)  d = Div(n, 1.4142135)  e = Erf(d)  a = Add(e, 1.0)  p = Mul(n, a)"
    "  y = Mul(p, 0.5)",
)
def gelu_host(m: Match, op: Sketch) -> Replacement:
    require(m.root.is_a("Gelu") or is_usual_gelu(m.root, m.index))
    x = m.root.operand() if m.root.is_a("Gelu") else proven(m.root.operand().producer).operand()
    nodes: list[Node] = [m.root] if m.root.is_a("Gelu") else activation_of(x, m.index)
    require(m.root in nodes, x.dtype in NPU_FLOATS, not takes_in_gelu(x))
    return {nodes[-1].result: op.repeat(nodes, {x: unchanged(x, channel_axis(x, m.index), op)})[nodes[-1].result]}


def unchanged(x: Value, axis: int, op: Sketch) -> Value:
    """Through the matrix unit."""
    require(length(x, axis) <= _WIDEST, 1 < rank(x) <= 4)
    eye = np.eye(length(x, axis))
    return op.MatMul(x, eye) if axis == rank(x) - 1 else op.Conv(x, eye.reshape(*eye.shape, *[1] * (rank(x) - 2)))
