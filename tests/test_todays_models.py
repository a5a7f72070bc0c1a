"""What exporters write today: caches, lines of code, fused operators, free sizes and shared weights."""

import json
import shlex

import numpy as np
import onnx
import onnx_ir
import pytest
from kit import assert_stable, operators, optimise, parse
from onnx import TensorProto

import layoutopt
from layoutopt_cli.main import run


def decoder(layers=2):
    inputs = "".join(f", float[1,2,P,4] past{n}key" for n in range(layers))
    outputs = "".join(f", float[1,2,L,4] present{n}key" for n in range(layers))
    body = "".join(
        f"""present{n}key = Concat<axis=2>(past{n}key, q{n})  t{n} = Transpose<perm=[0,1,3,2]>(present{n}key)
        s{n} = MatMul(q{n}, t{n})  p{n} = Softmax(s{n})  m{n} = ReduceMax(p{n})  q{n + 1} = Mul(q{n}, m{n}) """
        for n in range(layers)
    )
    return parse(f"(float[1,2,1,4] q0{inputs}) => (float[1,2,1,4] q{layers}{outputs}) {{ {body} }}")


def test_a_hint_covers_both_ends_of_every_layers_cache(tmp_path, capsys):
    onnx.save(decoder(), tmp_path / "in.onnx")
    hint = layoutopt.explain(decoder(), target="qnn").hints[0]
    assert hint.change == '--input-layout "past*key:abcd:abdc" --output-layout "present*key:abcd:abdc"'
    files = [str(tmp_path / name) for name in ("in.onnx", "out.onnx")]
    assert run(["optimize", *files, "--target", "qnn", "--json", *shlex.split(hint.change)]) == 0
    assert json.loads(capsys.readouterr().out)["after"]["transposes"] == hint.transposes == 0


def test_no_hint_leaves_a_layout_as_it_is():
    model = parse("(float[2,3,4] x) => (float[2,3,4] y) { y = Relu(x) }")
    changes = [hint.change for hint in layoutopt.explain(model, input_layouts="abc:acb").hints]
    assert changes == ["--output-layout y:abc:acb"]


def test_a_name_that_exists_as_typed_wins_over_a_pattern():
    model = parse('(float[2,3] "a*", float[2,3] ab) => (float[2,3] y) { y = Add("a*", ab) }')
    assert layoutopt.explain(model, input_layouts="a*:xy:yx").inputs == {"a*": (1, 0), "ab": (0, 1)}


def test_bytes_are_counted_at_a_size_of_0_if_that_is_given():
    report = layoutopt.explain(decoder(1), target="qnn", input_shapes={"past0key": [1, 2, 0, 4]})
    assert report.sample_shapes == {"past0key": (1, 2, 0, 4)} and report.before.bytes == 32


def test_rows_point_at_their_line_of_code_and_are_grouped_by_it(tmp_path, capsys):
    model = decoder(3)
    for layer, node in enumerate(node for node in model.graph.node if node.op_type == "Transpose"):
        trace = 'File "net.py", line 9, in forward\n  File "<b>.py", line 41, in attend\n  File "lib/torch/nn/x.py", line 1, in f'
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', 'layers.{layer}', 'transpose']")
    report = layoutopt.explain(
        model, target="qnn", input_shapes={"past0key": [1, 2, 300, 4]}, html=tmp_path / "page.html"
    )
    assert report.to_dict()["remaining"][0]["source"] == {"module": "layers.0", "file": "<b>.py", "line": 41}
    assert [(finding.transposes, finding.bytes) for finding in report.findings()] == [(3, report.after.bytes)]
    assert "layers.0 at &lt;b&gt;.py:41" in (tmp_path / "page.html").read_text()
    onnx.save(model, tmp_path / "in.onnx")
    run(["explain", str(tmp_path / "in.onnx"), "--target", "qnn"])
    assert capsys.readouterr().out.count("at <b>.py:41") == 1


def test_a_reason_does_not_say_that_a_reader_makes_the_tensor():
    text = """(float[1,3,4,5] x) => (float[1,3,4,5] y) { c = Conv<pads=[1,1,1,1]>(x, w)  t = Transpose<perm=[0,1,3,2]>(c)
        r = Reshape(t, shape)  y = Add(r, c) }"""
    model = parse(text, w=(3, 3, 3, 3), shape=[1, 3, 4, 5])
    for entry in layoutopt.explain(model, target="nchw").remaining:
        assert not (entry.reason.count("Conv `c`") > 1 or "Add `y` makes" in entry.reason)


def test_sizes_behind_fused_operators_are_known_and_a_guess_is_called_one():
    text = "(float[2,5,8] x) => (float[?,?,?] y) {{ n = {}(x, x, gain)  y = Transpose<perm=[0,2,1]>(n) }}"
    known, unknown = (
        layoutopt.explain(parse(text.format(call), domains=["com.microsoft", "vendor"], gain=(8,)))
        for call in ("com.microsoft.SkipLayerNormalization", "vendor.Norm")
    )
    assert (known.after.bytes, known.after.guessed_transposes) == (320, 0)
    assert unknown.remaining[0].guessed and any("guess" in remark for remark in unknown.remarks())


def test_fix_shapes_makes_the_sizes_the_models_own_and_folds_their_arithmetic():
    text = """(float[N,T,6] x, float[N,1,6] bias) => (float[T,N,2,3] y) { a = Add(x, bias)  t = Transpose<perm=[1,0,2]>(a)
        lead = Shape<end=2>(t)  target = Concat<axis=0>(lead, heads)  y = Reshape(t, target) }"""
    model = parse(text, heads=[2, 3])
    result = layoutopt.optimize(model, input_shapes={"x": [1, 5, 6]}, fix_shapes=True)
    graph = result.model.graph
    shapes = [[dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in [*graph.input, *graph.output]]
    assert shapes == [[1, 5, 6], [1, 1, 6], [5, 1, 2, 3]]
    assert result.report.verified and operators(result.model) == {"Add": 1, "Reshape": 1}
    with pytest.raises(layoutopt.UsageError, match="--input-shape x:"):
        layoutopt.optimize(model, fix_shapes=True)


@pytest.mark.parametrize("target", ["onnx", "nchw", "nhwc", "qnn"])
def test_a_tied_embedding_is_stored_once_or_the_growth_is_noted(target):
    text = "(int64[1,3] ids) => (float[1,3,2000] y) { e = Gather(table, ids)  t = Transpose(table)  y = MatMul(e, t) }"
    model = parse(text, table=(2000, 32))
    assert optimise(model, left=0, target=target).ByteSize() < 1.01 * model.ByteSize()
    (note,) = layoutopt.explain(model, target=layoutopt.Target.load(target, forbidden=["Gemm", "Reshape"])).notes
    assert "`table` is stored in more than one layout" in note


@pytest.mark.parametrize("target", ["onnx", "qnn"])
def test_an_int8_weight_behind_cast_and_mul_stays_int8(target):
    text = """(float[2,64] x) => (float[2,48] y) { f = Cast<to=1>(w)  s = Mul(f, scales)  t = Transpose(s)  y = MatMul(x, t) }"""
    model = parse(text, w=np.arange(48 * 64).astype(np.int8).reshape(48, 64), scales=(48, 1))
    largest = max(optimise(model, left=0, target=target).graph.initializer, key=onnx.TensorProto.ByteSize)
    assert largest.data_type == TensorProto.INT8


def test_an_npz_gives_all_inputs(tmp_path, capsys):
    onnx.save(decoder(1), tmp_path / "in.onnx")
    np.savez(tmp_path / "feeds.npz", q0=np.ones((1, 2, 1, 4), np.float32), past0key=np.ones((1, 2, 7, 4)))
    assert run(["explain", str(tmp_path / "in.onnx"), "--input-data", str(tmp_path / "feeds.npz"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["sample_shapes"] == {"past0key": [1, 2, 7, 4]}


def test_a_ragged_list_is_a_usage_error():
    with pytest.raises(layoutopt.UsageError, match="ragged"):
        layoutopt.optimize(decoder(1), input_data={"q0": [[1.0], [1.0, 2.0]]})


def test_the_api_takes_a_model_of_onnx_ir():
    model = onnx_ir.from_proto(decoder(1))
    assert layoutopt.optimize(model).report.verified


def test_a_loop_behind_a_wrapped_conv_is_left_alone_in_a_second_run():
    text = """(float[4,4,6] x) => (float[4,6,4] y) { c = Conv(x, w)
        z = Loop(trips, yes, c) <body = step (int64 i, bool go, float[4,4,6] old) => (bool go, float[4,4,6] new) {
            t = Transpose<perm=[1,0,2]>(old)  new = Add(old, t) }>
        y = Transpose<perm=[1,2,0]>(z) }"""
    assert_stable(parse(text, w=(4, 4, 1), trips=2, yes=True), target="qnn")
