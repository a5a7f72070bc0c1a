"""A profile says what its chip takes, and the rest is lowered to that or named."""

import numpy as np
import onnx
import pytest
from kit import highest_rank, operators, optimise, parse

import layoutopt
from layoutopt import Target, UsageError
from layoutopt_cli.main import run

IMAGE = "float[1,4,8,8]"


def of_an_image(body, result="float[?,?,?,?]", opset=21, **constants):
    return parse(f"({IMAGE} x) => ({result} y) {{ {body} }}", opset, **constants)


def whole(model, target="qnn", **options):
    """The operators of a result that is verified, and of which the profile refuses nothing."""
    report = layoutopt.optimize(model, target=target).report
    assert report.verified and not report.refused
    return operators(optimise(model, target=target, **options))


@pytest.mark.parametrize(("weight", "result"), [((6,), "2,2,3,4"), ((6, 5), "2,2,3,4,5")])
def test_a_product_of_rank_five_with_a_plain_weight_gets_a_lower_rank(weight, result):
    model = parse(f"(float[2,2,3,4,6] x) => (float[{result}] y) {{ y = MatMul(x, w) }}", w=weight)
    assert whole(model)["Reshape"] == 2


@pytest.mark.parametrize(
    "call",
    [
        *(f"{name}(x)" for name in ["Erf", "Softsign", "Celu", "Shrink", "Sinh", "Cosh", "Asinh", "Mish", "Hardmax"]),
        *(f"{name}(x, one)" for name in ["ReduceL1", "ReduceProd", "ReduceSumSquare"]),
        *[
            "GlobalLpPool(x)",
            "LpNormalization<p=1>(x)",
            "Trilu(x)",
            "MeanVarianceNormalization(x)",
        ],
    ],
)
def test_an_operator_that_the_npu_lacks_is_lowered(call):
    name = call.partition("(")[0].partition("<")[0]
    assert name not in whole(of_an_image(f"y = {call}", one=[1]))


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ('y = Pad<mode="wrap">(x, pads)', "float"),
        ("y = Pad(x, two_pads, , last)", "float"),
        ("y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "float"),
        ("y = CumSum<reverse=1, exclusive=1>(x, axis)", "float"),
        ("y = ArgMax<axis=1, select_last_index=1>(x)", "int64"),
        ("y = ConvTranspose<dilations=[2,2]>(x, w)", "float"),
        ("y = Conv<dilations=[2,2], strides=[2,2]>(x, w)", "float"),
        ("y = LayerNormalization<axis=-2>(x, gain)", "float"),
    ],
)
def test_an_attribute_that_it_refuses_is_lowered(body, result):
    constants = {"pads": [0, 0, 1, 2] * 2, "two_pads": [1, 1], "last": [3], "axis": np.int64(2)}
    model = of_an_image(body, f"{result}[?,?,?,?]", w=(4, 4, 2, 2), gain=(8, 8), **constants)
    assert layoutopt.explain(model, target=Target.load("qnn", optimise=False)).refused
    assert whole(model)


def test_an_operator_of_too_high_a_rank_for_itself_has_its_axes_merged():
    model = parse("(float[2,3,4,5,6] x) => (float[2,3,4,5,6] y) { r = Relu(x)  y = Tanh(r) }")
    assert whole(model)["Reshape"] == 2


def test_indices_of_rank_5_are_never_reshaped():
    """Qualcomm's compiler crashes on that."""
    text = "(float[1,2,4,5,6] x) => (int64[1,1,3,4,5] y) { c = Conv(x, w)  y = ArgMax<axis=1>(c) }"
    model = parse(text, w=(3, 2, 2, 2, 2))
    assert optimise(model, target="qnn").graph.node[-1].op_type == "ArgMax"
    assert [node.op_type for node in layoutopt.explain(model, target="qnn").refused] == ["ArgMax"]


def test_upsampling_by_expand_is_a_resize():
    model = of_an_image(
        "u = Unsqueeze(x, axes)  e = Expand(u, wide)  y = Reshape(e, fine)",
        axes=[3, 5],
        wide=[1, 4, 8, 2, 8, 2],
        fine=[1, 4, 16, 16],
    )
    assert whole(model) == {"Resize": 1} and highest_rank(optimise(model, target="qnn")) == 4


def test_the_gain_of_an_rms_norm_comes_second():
    body = "p = Pow(x, two)  m = ReduceMean(p, last)  s = Sqrt(m)  r = Reciprocal(s)  n = Mul(x, r)  y = Mul(gain, n)"
    target = layoutopt.Target.load("qnn", forms={"whole_norm": False})
    result = optimise(of_an_image(body, two=np.float32(2), last=[-1], gain=(8,)), target=target)
    assert result.graph.node[-1].input[1] == "gain"


@pytest.mark.parametrize("opset", [13, 20])
def test_a_usual_gelu_is_one_operator_or_keeps_its_erf(opset):
    body = "d = Div(x, root)  e = Erf(d)  a = Add(e, one)  m = Mul(x, a)  y = Mul(m, half)"
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = of_an_image(body, opset=opset, **numbers)
    assert whole(model)["Gelu"] == 1 and whole(model, Target.load("qnn", max_opset=19))["Erf"] == 1


def test_a_list_of_operators_is_all_that_another_chip_needs(tmp_path):
    (tmp_path / "chip.toml").write_text('format = 1\noperators = ["add", "Mul", "Div", "Abs", "ReduceSum"]\n')
    model = of_an_image("s = Softsign(x)  y = ReduceL1(s, one)", one=[1])
    assert whole(model, tmp_path / "chip.toml").keys() == {"Abs", "Add", "Div", "ReduceSum"}


def test_a_table_changes_its_base_and_is_saved(tmp_path):
    target = Target.load("qnn", operators={"erf": True, "Tanh": False, "Relu": {"max_rank": 3, "types": ["FLOAT"]}})
    (tmp_path / "chip.toml").write_text(target.to_profile())
    assert Target.load(tmp_path / "chip.toml").operators == target.operators
    report = layoutopt.explain(of_an_image("e = Erf(x)  y = Tanh(e)"), target=target)
    assert [(node.name, node.reason) for node in report.refused] == [("y", "the target has no such operator")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"Cnov": True}, "did you mean `Conv`"),
        ({"Conv": 4}, "true, false or a table"),
        ({"Conv": {"dilation": [1]}}, "did you mean `dilations`"),
        ({"Conv": {"max_rank": "4"}}, "a whole number"),
        ({"Conv": {"types": ["flaot32"]}}, "did you mean `float32`"),
    ],
)
def test_a_bad_table_is_refused(table, message):
    with pytest.raises(UsageError, match=message):
        Target.load("onnx", operators=table)


def summary_of(model, tmp_path, capsys):
    onnx.save(model, tmp_path / "my model.onnx")
    assert run(["optimize", str(tmp_path / "my model.onnx"), str(tmp_path / "out.onnx"), "--target", "qnn"]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_the_summary_names_what_stays_on_the_cpu(tmp_path, capsys):
    text = summary_of(of_an_image("m = Mish(x)  y = Det(m)", "float[1,4]"), tmp_path, capsys)
    assert "Left Expected on the CPU: Det `y`" in text
    assert "Not checked on qnn:v73: qnn:v73 is not installed" in text


def test_the_summary_starts_with_the_flags_that_fix_symbolic_sizes(tmp_path, capsys):
    text = summary_of(parse("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }"), tmp_path, capsys)
    assert (
        text.startswith("Gained Nothing yet, as this NPU takes fixed sizes only")
        and "--fix-shapes --input-shape x:1,3" in text
    )
