"""The reason for each Transpose that stays, and hints whose figures are true."""

import json
import shlex

import onnx
import pytest
from kit import SAMPLES, TARGETS, attribute, parse

import layoutopt
from layoutopt_cli.main import run

VENDOR = """(float[2,3,4] x) => (float[2,3,4] y) <float[2,4,3] v> {
    t = Transpose<perm=[0,2,1]>(x)  v = vendor.Glow(t)  y = Transpose<perm=[0,2,1]>(v) }"""
FUNCTION = """(float[2,3,4] x) => (float[2,3,4] y) { t = local.Turn(x)  y = Transpose<perm=[0,2,1]>(t) }
    <domain: "local", opset_import: ["" : 18]> Turn (a) => (b) { r = Relu(a)  b = Transpose<perm=[0,2,1]>(r) }"""


def assert_tells_of_the_result(model, **options):
    result = layoutopt.optimize(model, verify=False, **options)
    report = result.report
    nodes = [node for node in result.model.graph.node if node.op_type == "Transpose"]
    left = sorted((node.input[0], tuple(attribute(node, "perm"))) for node in nodes)
    assert sorted((entry.tensor, entry.perm) for entry in report.remaining) == left
    assert sum(finding.transposes for finding in report.findings()) == report.after.transposes == len(left)
    assert sum(finding.bytes for finding in report.findings()) == report.after.bytes
    sizes = [entry.bytes for entry in report.remaining]
    assert sizes == sorted(sizes, reverse=True)
    return result.model


@pytest.mark.parametrize("strategy", ["optimal", "forward"])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sample", ["attention", "channels_last", "quantised", "segment_max"])
def test_the_rows_are_the_transposes_of_the_result(sample, target, strategy):
    once = assert_tells_of_the_result(SAMPLES / f"{sample}.onnx", target=target, strategy=strategy)
    assert_tells_of_the_result(once, target=target, strategy=strategy)


@pytest.mark.parametrize("target", TARGETS)
def test_the_rows_of_a_model_made_for_another_target(target):
    assert_tells_of_the_result(layoutopt.optimize(SAMPLES / "attention.onnx", target="nhwc").model, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_explain_tells_what_optimize_leaves(target):
    report = layoutopt.optimize(SAMPLES / "channels_last.onnx", target=target, verify=False).report
    assert layoutopt.explain(SAMPLES / "channels_last.onnx", target=target).findings() == report.findings()


def test_a_reason_names_the_two_that_disagree():
    (entry,) = layoutopt.explain(SAMPLES / "channels_last.onnx").to_dict()["remaining"]
    reason = "input `image` is NHWC, and Conv `stem` needs NCHW"
    assert entry == {"tensor": "image", "perm": [0, 3, 1, 2], "bytes": 32 * 32 * 3 * 4, "reason": reason}


@pytest.mark.parametrize("target", ["nhwc", layoutopt.Target.load("nhwc", inline=True)])
def test_a_reason_names_an_operator_as_the_original_does(target):
    model = parse("(float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=(3, 3, 3, 3))
    reasons = [entry.reason for entry in layoutopt.explain(model, target=target).remaining]
    assert "input `x` is NCHW, and Conv `y` needs NHWC" in reasons
    assert all("Conv `y`" in reason for reason in reasons)


def test_repeated_layers_fold_into_one_row():
    layer = """c{1} = Conv<pads=[1,1,1,1]>(x{0}, w)  t{1} = Transpose<perm=[0,2,3,1]>(c{1})
        n{1} = LayerNormalization(t{1}, s)  x{1} = Transpose<perm=[0,3,1,2]>(n{1}) """
    body = "".join(layer.format(index, index + 1) for index in range(3))
    text = f"(float[1,3,4,5] x0) => (float[1,3,4,5] y) {{ {body} y = Conv<pads=[1,1,1,1]>(x3, w) }}"
    assert [row.transposes for row in layoutopt.explain(parse(text, w=(3, 3, 3, 3), s=(3,))).findings()] == [3, 3]


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (SAMPLES / "channels_last.onnx", []),
        (SAMPLES / "attention.onnx", []),
        (SAMPLES / "attention.onnx", ["--target", "nhwc", "--inline"]),
        (SAMPLES / "attention.onnx", ["--target", "nhwc"]),
        (SAMPLES / "quantised.onnx", ["--input-layout", "nhwc:ncwh"]),
        (parse(FUNCTION, domains=["local"]), []),
        (parse('(float[2,3,4] "my in:0") => (float[4,2,3] y) { y = Transpose<perm=[2,0,1]>("my in:0") }'), []),
    ],
    ids=range(7),
)
def test_following_a_hint_gives_its_figures(model, flags, tmp_path, capsys):
    path = tmp_path / "model.onnx"
    onnx.save(model if isinstance(model, onnx.ModelProto) else onnx.load(model), path)

    def report(*arguments):
        assert run([*map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    now = report("explain", path, *flags)
    assert now["hints"]
    for hint in now["hints"]:
        change = shlex.split(hint["change"])
        kept = [] if change[0] in flags else flags
        after = report("optimize", path, tmp_path / "out.onnx", *kept, *change)["after"]
        assert hint["transposes"] == after["transposes"] - after["wrapper_transposes"]
        assert hint["bytes"] == after["bytes"] - after["wrapper_bytes"] < now["after"]["bytes"]


def test_a_hint_asks_for_the_rule_of_an_unknown_operator():
    model = parse(VENDOR, domains=["vendor"])
    report = layoutopt.explain(model)
    assert all("Glow `v` (an operator that layoutopt does not know)" in entry.reason for entry in report.remaining)
    assert (report.hints[0].change, report.hints[0].transposes) == ("a rule for vendor.Glow", 0)
    assert layoutopt.explain(model).after.transposes == 2


def test_a_profile_named_like_a_built_in_gets_the_hint_for_that():
    report = layoutopt.explain(SAMPLES / "attention.onnx", target=layoutopt.Target.load("onnx", name="nchw"))
    assert "--target nchw" in [hint.change for hint in report.hints]


def test_optimize_leaves_hints_to_explain(tmp_path, capsys):
    assert run(["optimize", str(SAMPLES / "channels_last.onnx"), str(tmp_path / "out.onnx")]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.split()[:2] == ["layoutopt", "explain"]
    assert run(["explain", str(SAMPLES / "channels_last.onnx")]) == 0
    assert "--input-layout image:nhwc:nchw would leave 0 Transposes" in capsys.readouterr().out


def test_no_hint_where_nothing_remains():
    report = layoutopt.explain(SAMPLES / "argmax.onnx", target="nhwc")
    assert not report.remaining and not report.hints
