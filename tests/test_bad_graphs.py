"""Files that parse but make no sense: exit 2, one line, and no output."""

import re

import onnx
import pytest
from kit import SAMPLES, parse
from onnx import helper

import layoutopt
from layoutopt.graph import reading
from layoutopt.shapes.checks import MAX_RANK
from layoutopt_cli.main import run


def graph(body, **options):
    return parse(f"(float[2,3,4] x) => (float[?,?,?] y) {{ {body} }}", **options)


def branch(body):
    return f"""y = If(c) <then_branch = a () => (float[] p) {{ {body} }},
        else_branch = b () => (float[] q) {{ q = Neg(x) }}>"""


def nested(depth):
    model = graph(branch("p = Neg(x)"), c=True)
    for level in range(depth - 1):
        inner = helper.make_graph(model.graph.node, "inner", [], model.graph.output)
        model = graph(branch("p = Neg(x)"), c=True)
        model.graph.node[0].attribute[0].g.CopyFrom(inner)
        model.graph.node[0].output[0] = model.graph.output[0].name = f"y{level}"
    return model


def of_rank(rank):
    return parse(f"(float{[1] * rank} x) => (float[] y) {{ y = Relu(x) }}")


BAD = {
    "cycle": (graph("a = Add(x, y)  y = Relu(a)"), "cycle through Add `a`"),
    "self loop": (graph("y = Add(x, y)"), "cycle"),
    "cycle through a subgraph": (graph(branch("p = Neg(y)"), c=True), "cycle"),
    "undefined": (graph("y = Add(x, ghost)"), "`ghost`, which is undefined"),
    "undefined in a subgraph": (graph(branch("p = Neg(ghost)"), c=True), "`ghost`, which is undefined"),
    "undefined output": (graph("a = Relu(x)"), "`y` is never computed"),
    "twice defined": (graph("y = Relu(x)  y = Neg(x)"), "`y` is defined twice"),
    "input redefined": (graph("x = Relu(c)  y = Neg(x)", c=(2,)), "`x` is defined twice"),
    "constant redefined": (graph("c = Relu(x)  y = Neg(c)", c=(2,)), "`c` is defined twice"),
    "repeated perm": (graph("y = Transpose<perm=[0,1,1]>(x)"), "no permutation"),
    "repeated perm in a branch": (
        graph(
            "c = Constant<value = bool {1}>() y = If(c) <then_branch = a () => (float[?,?,?] p) "
            "{ p = Transpose<perm=[1,1,0]>(x) }, else_branch = b () => (float[?,?,?] q) { q = Neg(x) }>"
        ),
        "no permutation",
    ),
    "negative perm": (graph("y = Transpose<perm=[0,-1,1]>(x)"), "no permutation"),
    "perm past the rank": (graph("y = Transpose<perm=[0,1,3]>(x)"), "no permutation"),
    "short perm": (graph("y = Transpose<perm=[1,0]>(x)"), "rank 3"),
    "long perm": (graph("y = Transpose<perm=[0,1,3,2]>(x)"), "rank 3"),
    "softmax axis": (graph("y = Softmax<axis=3>(x)"), "axis 3, out of range"),
    "concat axis": (graph("y = Concat<axis=-4>(x, x)"), "axis -4, out of range"),
    "axes attribute": (graph("y = ReduceMax<axes=[0,5]>(x)", opset=13), "axis 5, out of range"),
    "axes input": (graph("y = ReduceSum(x, axes)", axes=[7]), "axis 7, out of range"),
    "attribute type": (graph("t = Transpose(x)  y = Gather<axis=[1]>(t, i)", i=[0]), "axis"),
    "opset": (graph("y = Transpose(x)", opset=2**40), "corrupt"),
    "rank": (of_rank(MAX_RANK + 1), f"limit is {MAX_RANK}"),
    "depth": (nested(reading.MAX_DEPTH + 1), f"more than {reading.MAX_DEPTH} deep"),
}


@pytest.fixture
def refusal(tmp_path, capsys):
    def refuse(model, command="optimize", *flags):
        path = tmp_path / "bad.onnx"
        path.write_bytes(model.SerializeToString())
        second = {"optimize": [str(tmp_path / "out.onnx")], "explain": [], "verify": [str(path)]}[command]
        assert run([command, str(path), *second, *flags]) == 2
        out, err = capsys.readouterr()
        assert not out and list(tmp_path.iterdir()) == [path]
        (line,) = err.splitlines()
        assert line.startswith("layoutopt: ") and "; " in line
        return line

    return refuse


@pytest.mark.parametrize("command", ["optimize", "explain", "verify"])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_graph_is_refused_with_its_cause(case, command, refusal):
    model, cause = BAD[case]
    assert cause in refusal(model, command)


def test_too_many_nodes_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(reading, "MAX_NODES", 2)
    assert "more than 2 nodes" in refusal(graph("a = Relu(x)  b = Relu(a)  y = Relu(b)"))


@pytest.mark.parametrize("model", [of_rank(MAX_RANK), nested(reading.MAX_DEPTH)], ids=["rank", "depth"])
def test_a_model_at_a_limit_is_taken(model, tmp_path):
    onnx.save(model, tmp_path / "in.onnx")
    assert run(["optimize", str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")]) == 0


def test_a_shape_too_large_to_feed_is_refused_for_verification(refusal):
    model = parse("(float[1000000,1000000,1000] x) => (float[?,?,?] y) { y = Transpose(x) }")
    assert "--no-verify" in refusal(model)


def test_a_model_that_cannot_run_is_never_called_verified(refusal):
    assert "--no-verify" in refusal(graph("y = Add(x, c)", c=(5,)))


def test_a_function_whose_names_are_no_text_is_refused(tmp_path):
    path = tmp_path / "damaged.onnx"
    model = onnx.load(SAMPLES / "reduce_all.onnx")
    model.functions[0].domain = "someone.else"  # or our own definition would replace it
    path.write_bytes(model.SerializeToString().replace(b'result"\x07Greater', b're\xf3ult"\x07Gre\x9ater'))
    with pytest.raises(layoutopt.CannotVerifyError, match="cannot load"):
        layoutopt.optimize(path, target="qnn")


@pytest.mark.parametrize("flags", [[], ["--inline"]])
def test_a_function_that_calls_itself_is_refused(refusal, flags):
    model = parse(
        """(float[2,3] x) => (float[?,?] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Again (a) => (b) { t = Transpose(a)  b = local.Again(t) }""",
        domains=["local"],
    )
    assert re.search("cycle|recursi", refusal(model, "optimize", *flags), re.IGNORECASE)


def test_an_unknown_element_type_cannot_be_verified(refusal):
    model = graph("y = Transpose(x)")
    model.graph.input[0].type.tensor_type.elem_type = 99
    assert "--no-verify" in refusal(model)


def test_a_bug_is_not_blamed_on_a_valid_model(monkeypatch):
    monkeypatch.setattr("layoutopt.passes.layouts.choose", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        layoutopt.optimize(graph("y = Relu(t)  t = Transpose(x)"))


def test_an_error_is_one_line_whatever_the_names_hold():
    model = graph("y = Relu(x)")
    model.graph.node[0].input[0] = "two\nlines"
    with pytest.raises(layoutopt.ModelError, match=r"`two\\nlines`"):
        layoutopt.optimize(model)
