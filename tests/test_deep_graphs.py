"""No recursion follows the depth of a graph."""

import inspect
import sys
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from kit import assert_same, draw_feeds, parse, run

import layoutopt

FRAMES = 120
TURNED = "Transpose<perm=[0,2,1]>"
# Each takes `v` to `w`, and a # stands for its number.
LINKS = {
    "activations": "w = Tanh(v)",
    "sums": "w = Add(v, row)",
    "idle": "a# = Identity(v) w = Mul(a#, one)",
    "scales": "w = Mul(v, near_one)",
    "transposes": f"w = {TURNED}(v)",
    "reshapes": "a# = Unsqueeze(v, zero) w = Squeeze(a#, zero)",
    "computed reshapes": "s# = Shape(v) w = Reshape(v, s#)",
    "quantisers": "q# = QuantizeLinear(v, step) w = DequantizeLinear(q#, step)",
    "convolutions": f"a# = {TURNED}(v) b# = Conv(a#, kernel) w = {TURNED}(b#)",
    "products": "w = MatMul(v, matrix)",
}
CONSTANTS = {
    "row": (4,),
    "one": np.float32(1),
    "near_one": np.float32(1.001),
    "zero": np.array([0]),
    "step": np.float32(0.05),
    "kernel": np.eye(4, dtype=np.float32)[::-1, :, None],
    "matrix": np.eye(4, dtype=np.float32)[::-1],
}


def chain(link, count, start="v0"):
    names = [start, *(f"v{at + 1}" for at in range(count))]
    spelled = (link.replace("(v", f"({names[at]}").replace("w =", f"{names[at + 1]} =") for at in range(count))
    return " ".join(text.replace("#", str(at)) for at, text in enumerate(spelled))


def between_transposes(body, last, batch=1):
    text = f"(float[{batch},4,4] x) => (float[{batch},4,4] y) {{ v0 = {TURNED}(x) {body} y = {TURNED}({last}) }}"
    return parse(text, domains=["local"], **CONSTANTS)


@contextmanager
def few_frames():
    """So that a few hundred nodes show what a thousand would."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def check(model, target, folder):
    result = layoutopt.optimize(model, target=target, deep=True)
    result.save(folder / "out.onnx", report=folder / "page.html")
    assert result.report.to_dict()["verification"]["agree"]
    feeds = draw_feeds(model)
    assert_same(run(result.model, feeds), run(model, feeds))
    return result.report


@pytest.fixture(scope="module", autouse=True)
def imported(tmp_path_factory):
    """Importing takes many frames."""
    check(between_transposes(chain(LINKS["convolutions"], 2), "v2", "N"), "qnn", tmp_path_factory.mktemp("first"))


def test_more_adds_in_a_row_than_python_has_frames():
    model = between_transposes(chain(LINKS["sums"], 1200), "v1200")
    assert layoutopt.optimize(model, target="qnn").report.after.net_transposes == 0


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("target", "batch"), [("onnx", "N"), ("qnn", 1)])
@pytest.mark.parametrize("link", LINKS)
def test_a_long_run_of_one_kind(link, target, batch, tmp_path):
    with few_frames():
        check(between_transposes(chain(LINKS[link], FRAMES), f"v{FRAMES}", batch), target, tmp_path)


@pytest.mark.parametrize("target", ["onnx", "qnn"])
@pytest.mark.parametrize("end", [f"t = {TURNED}(LAST) z = Add(v0, t)", "z = Neg(v0)"], ids=["read", "unread"])
def test_a_long_run_on_constants(end, target, tmp_path):
    body = chain("w = Cos(v)", FRAMES, "kernel") + " " + end.replace("LAST", f"v{FRAMES}")
    with few_frames():
        check(between_transposes(body, "z"), target, tmp_path)


@pytest.mark.parametrize("target", ["onnx", "qnn"])
def test_a_long_run_of_arithmetic_on_sizes(target, tmp_path):
    sizes = chain("w = Add(v, zero)", FRAMES, "s")
    with few_frames():
        check(between_transposes(f"s = Shape(v0) {sizes} z = Reshape(v0, v{FRAMES})", "z", "N"), target, tmp_path)


def test_a_mistake_at_the_end_of_a_long_run_is_found():
    a, b = (between_transposes(f"{chain('w = Neg(v)', FRAMES)} z = {op}(v{FRAMES})", "z") for op in ("Sin", "Cos"))
    with few_frames():
        assert layoutopt.verify(a, b).first_difference.tensor == "z"


def test_functions_that_call_each_other_in_a_long_row():
    model, header = between_transposes("z = local.f0(v0)", "z"), '<domain: "local", opset_import: ["": 18, "local": 1]>'
    for at, callee in enumerate([*(f"local.f{at + 1}" for at in range(FRAMES)), "Neg"]):
        model.functions.append(onnx.parser.parse_function(f"{header} f{at} (a) => (b) {{ b = {callee}(a) }}"))
    assert layoutopt.optimize(model, verify=False).report.before.transposes == 2
