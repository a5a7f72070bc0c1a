"""What a chip takes only as a group stays one, and is not said to be refused."""

import numpy as np
import pytest
from kit import operators, optimise, parse

import layoutopt

RNG = np.random.default_rng(0)
QUANTISED = "q, s, z = DynamicQuantizeLinear(x)  p = {}(q, w, z)  f = Cast<to=1>(p)  t = Mul(s, step)  r = Mul(f, t)"
PRODUCT = {"w": RNG.integers(-99, 99, (8, 8)).astype(np.int8), "step": np.float32(0.01)}
CONV = {"w": RNG.integers(0, 99, (8, 8, 1, 1)).astype(np.uint8), "step": np.float32(0.01)}
NUMBERS = dict(zip(("k", "c", "one", "half"), np.float32([0.044715, 0.79788456, 1, 0.5]), strict=True))
GROUPS = {
    "product": (QUANTISED.format("MatMulInteger") + " y = Add(b, r)", PRODUCT | {"b": (8,)}),
    "conv": (QUANTISED.format("ConvInteger") + " y = Add(r, b)", CONV | {"b": (1, 8, 1, 1)}),
    "round trip": ("q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", {}),
    "l2": ("n = ReduceL2<axes=[3]>(x)  e = Add(n, tiny)  y = Div(x, e)", {"tiny": np.float32(1e-6)}),
    "tanh gelu": (
        """x2 = Mul(x, x)  x3 = Mul(x2, x)  p = Mul(x3, k)  s = Add(x, p)  u = Mul(s, c)  t = Tanh(u)
        e = Add(t, one)  g = Mul(x, e)  y = Mul(g, half)""",
        NUMBERS,
    ),
}


def between_transposes(body, constants):
    turn = "Transpose<perm=[0,1,3,2]>"
    text = f"(float[1,8,8,8] i) => (float[1,8,8,8] o) {{ x = {turn}(i)  {body}  m = MatMul(y, v)  o = {turn}(m) }}"
    return parse(text, 17, v=(8, 8), **constants)


def refused(model, target="qnn"):
    return sorted(node.op_type for node in layoutopt.optimize(model, target=target, verify=False).report.refused)


@pytest.mark.parametrize("name", GROUPS)
def test_a_group_stays_as_it_stands(name):
    model = between_transposes(*GROUPS[name])
    result = optimise(model, target="qnn")
    written = {(node.op_type, *node.input[1:], *node.output) for node in result.graph.node}
    assert all((node.op_type, *node.input[1:], *node.output) in written for node in model.graph.node[1:-2])
    assert refused(model) == []


def test_a_product_before_a_sum_gets_a_bias_and_is_then_taken():
    model = between_transposes(QUANTISED.format("MatMulInteger") + " y = Add(x, r)", PRODUCT)
    assert operators(optimise(model, target="qnn"))["Add"] == 2
    assert refused(model) == []
    as_it_came = layoutopt.Target.load("qnn", forms={"integer_bias": False})
    assert refused(model, as_it_came) == ["DynamicQuantizeLinear", "MatMulInteger"]


def test_a_group_with_a_reader_outside_is_refused_and_not_lowered():
    model = between_transposes(QUANTISED.format("MatMulInteger") + " y = Div(r, s)", PRODUCT)
    assert refused(model) == ["DynamicQuantizeLinear", "MatMulInteger"]


def test_a_dynamically_quantised_encoder_gets_no_node_more():
    """Its look-up runs on the CPU anyway, and its product takes the GELU in."""
    text = f"""(int64[1,128] ids) => (float[1,128,1536] y) {{ g = Gather(table, ids)  x = DequantizeLinear(g, step)
        {QUANTISED.format("MatMulInteger")}  a = Add(b, r)  y = Gelu(a) }}"""
    table, w = RNG.integers(0, 99, (9, 8)).astype(np.uint8), RNG.integers(-99, 99, (8, 1536)).astype(np.int8)
    model = parse(text, 20, table=table, w=w, step=np.float32(0.01), b=(1536,))
    assert operators(layoutopt.optimize(model, target="qnn").model) == operators(model)
    assert refused(model) == ["Gather"]
