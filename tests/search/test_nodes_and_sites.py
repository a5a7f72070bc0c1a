"""Where a model's cost goes, what stays on the CPU, where it fails to compile, and the search over sites."""

import pytest
from kit import SAMPLES, operators, parse
from search_stand_ins import compiler

import layoutopt
from layoutopt import Target, api
from layoutopt.chips.finding import find_runtime
from layoutopt.runtimes.protocol import Runtime

NORM = "(float[1,1,1024] x) => (float[1,1,1024] y) {{ {} }}"


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Makes every runtime the stand-in for a compiler, and gives the file that lists its calls."""
    runtime = Runtime("npu", compiler, unit="cycles", method="estimate", has_profile=True, needs_fixed_sizes=True)
    monkeypatch.setattr(api, "find_runtime", lambda name: runtime)
    monkeypatch.setenv("COMPILED", str(tmp_path / "calls"))
    monkeypatch.setenv("LAYOUTOPT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "calls"


def test_onnxruntime_tells_the_share_of_each_node():
    (row,) = layoutopt.measure(SAMPLES / "attention.onnx", on="onnxruntime").to_dict()["tried"]
    assert sum(node["share"] for node in row["nodes"]) == pytest.approx(1) and row["refused"] == []
    assert {"name", "op_type", "shape", "cost", "share", "source"} <= row["nodes"][0].keys()


def test_costs_and_refusals_name_the_users_nodes_as_text(compiled, tmp_path):
    model = parse(
        "(float[2,3,3] x) => (float[2] y) { n = LayerNormalization(x, g)  e = Gelu(n)  y = Det(e) }", 20, g=(3,)
    )
    model.graph.node[1].name = "<script>alert(1)</script>"
    (row,) = layoutopt.measure(model, on="npu", html=tmp_path / "page.html").tried
    assert [(node.name, node.shape, node.cost) for node in row.nodes] == [
        (model.graph.node[1].name, (2, 3, 3), pytest.approx(1000)),
        ("n", (2, 3, 3), pytest.approx(10)),
    ]
    assert [(node.name, node.op_type, node.reason) for node in row.refused] == [("y", "Det", "no such operator")]
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page and "no such operator" in page


def test_the_node_at_which_a_compiler_fails_is_found_by_cutting(compiled):
    model = parse(NORM.format("a = Relu(x)  b = Tanh(a)  c = Sin(b)  d = Abs(c)  y = Neg(d)"))
    with pytest.raises(layoutopt.CannotMeasureError, match="fails at Sin `c`"):
        layoutopt.measure(model, on="npu")


def test_symbolic_sizes_are_refused_at_once_with_the_flags_to_paste(compiled):
    with pytest.raises(layoutopt.UsageError, match="--fix-shapes --input-shape x:1,3"):
        layoutopt.optimize(parse("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }"), measure="npu")
    assert not compiled.exists()


def test_a_site_that_wins_on_a_cut_out_is_confirmed_kept_and_remembered(compiled, tmp_path):
    model = parse(NORM.format("n = LayerNormalization(x, g)  y = Gelu(n)"), 20, g=(1024,))
    target = Target.load("qnn", forms={"aligned_norm": False}, cycles={"sum.calls": 1e6})
    assert "Add" not in operators(layoutopt.optimize(model, target=target).model)
    result = layoutopt.optimize(model, target=target, measure="npu")
    assert result.target.sites["gelu_host 1x1x1024"] and result.report.measurement.after < 100
    result.save_profile(tmp_path / "best.toml")
    assert layoutopt.optimize(model, target=Target.load(tmp_path / "best.toml")).model == result.model
    parts = compiled.read_text().count("part")
    assert layoutopt.optimize(model, target=target, measure="npu").model == result.model
    assert compiled.read_text().count("part") == parts > 0


@pytest.mark.parametrize(
    ("spelling", "nearest"), [("QNN:SM8650", "v73"), ("qnn:X2_Elite", "v81"), ("qnn:soc=87", "v81")]
)
def test_a_chip_without_cycles_borrows_those_of_the_nearest(spelling, nearest, monkeypatch):
    monkeypatch.setattr("layoutopt.chips.finding.find_spec", lambda name: True)
    assert f"nearest chip that has: {nearest}" in find_runtime(spelling).notes[0]
