"""What can be proved of a tensor's elements, and that lowerings with zeros in their weights mind it."""

import examples
import numpy as np
import pytest
from kit import operators, optimise, run

from layoutopt import Target, pipeline
from layoutopt.engine.proofs import is_finite
from layoutopt.files import Source
from layoutopt.passes.runner import Options
from layoutopt.rules.bounds import bounds_of

INF = "1e999"


def result_of(text):
    model = examples.read(text).model()
    ((value, _),) = pipeline.read_graph(Source(model), Options(Target.load("qnn"))).main.outputs
    return model, value


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = MatMul(x, W)", True),
        ("q = Mul(x, x)  m = ReduceMean(q, [1])  e = Add(m, 1e-6)  s = Sqrt(e)  y = Div(x, s)", True),
        ("a = Abs(x)  c = Clip(a, 1e-10)  y = Log(c)", True),
        (f"s = Add(x, [0.0,-{INF}])  y = Softmax(s)", True),
        (f"k = Less(x, 1.0)  s = Where(k, -{INF}, x)  p = Softmax(s)  n = IsNaN(p)  y = Where(n, 0.0, p)", True),
        ("k = Less(x, 1.0)  s = Where(k, -3.4e38, x)  y = Softmax(s)", True),
        (f"k = Less(x, 1.0)  s = Where(k, -{INF}, x)  y = Softmax(s)", False),
        (f"s = Add(x, [0.0,-{INF}])  y = Transpose(s)", False),
        ("k = Less(x, 1.0)  s = Where(k, -3.4e38, x)  y = Add(s, s)", False),
        (f"y = Pad(x, [0,1,0,0], -{INF})", False),
        ("a = Abs(x)  y = Log(a)", False),
        ("y = Sqrt(x)", False),
        ("y = Pow(x, 0.5)", False),
        ("r = Relu(x)  y = Div(1.0, r)", False),
        ("y = Exp(x)", False),
    ],
)
def test_a_tensor_is_finite_unless_a_mask_a_pole_or_a_domain_says_otherwise(body, expected):
    model, value = result_of("x[2,2] W[2,2]: " + body)
    (y,) = run(model, {"x": np.array([[0, -1], [100, 2]], np.float32)})
    assert is_finite(value) == np.isfinite(y).all() == expected


@pytest.mark.parametrize(
    "call",
    [
        "Conv<dilations=[2,2], strides=[2,2]>(m, W)",
        "ConvTranspose<dilations=[2,2]>(m, W)",
        'Resize<mode="linear">(m, "", [1.0,1.0,1.3,1.0])',
        'Resize<nearest_mode="ceil">(m, "", [1.0,1.0,1.3,1.0])',
    ],
)
def test_no_lowering_spreads_an_infinity(call):
    model = examples.read(f"x[1,1,8,8] W[1,1,2,2]: k = Less(x, 1.5)  m = Where(k, x, -{INF})  y = {call}").model()
    assert "MatMul" not in operators(optimise(model, target="qnn"))


@pytest.mark.parametrize(
    ("body", "bounds"),
    [
        ("c = Clip(x, -3.0, 5.0)  t = Transpose(c)  y = Min(t, 4.0)", (-3, 4)),
        ("i = ArgMax(x)  m = Mul(i, 4)  y = Add(m, i)", (0, np.inf)),
        ("i = ArgMax(x)  y = Add(i, -1)", (-np.inf, np.inf)),
        ("v, i = TopK(x, [1])  f = Cast<to=1>(i)  y = Concat<axis=0>(v, f)", (-np.inf, np.inf)),
        ("i = Cast<to=7>(x)  n = Less(i, 0)  a = Add(i, 9)  y = Where(n, a, i)", (0, np.inf)),
    ],
)
def test_bounds_follow_from_the_makers(body, bounds):
    assert bounds_of(result_of("x[2,2]: " + body)[1]) == bounds
