"""Input and output layouts."""

import numpy as np
import onnx
import pytest
from kit import SAMPLES, TARGETS, assert_same, draw_feeds, parse, run, transposes

import layoutopt
from layoutopt import UsageError

CONV = "(float[N,3,H,W] x) => (float[N,4,H,W] y) { c = Conv(x, w)  y = Relu(c) }"
TWO_INPUTS = '(float[2,3,4] "a:0", float[2,3,4] b) => (float[2,3,4] y) { y = Sub("a:0", b) }'


def declared(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def relaid(model, feeds=None, **options):
    """Also checks the result against the vectors that the report gives."""
    result = layoutopt.optimize(model, **options)
    report, feeds = result.report, feeds or draw_feeds(model)
    outputs = zip(model.graph.output, run(model, feeds), strict=True)
    got = run(result.model, {name: data.transpose(report.inputs[name]).copy() for name, data in feeds.items()})
    assert_same(got, [data.transpose(report.outputs[info.name]) for info, data in outputs])
    assert report.verified
    assert [info.name for info in result.model.graph.output] == [info.name for info in model.graph.output]
    tensors = {name for node in result.model.graph.node for name in node.input}
    assert all(entry.tensor in tensors for entry in report.remaining)
    return result


@pytest.mark.parametrize("target", TARGETS)
def test_declared_shapes_and_symbolic_names_follow(target):
    result = relaid(parse(CONV, w=(4, 3, 1, 1)), input_layouts="nchw:nhwc", output_layouts="nchw:nhwc", target=target)
    graph = result.model.graph
    assert (declared(graph.input[0]), declared(graph.output[0])) == (["N", "H", "W", 3], ["N", "H", "W", 4])
    assert (result.report.inputs, result.report.outputs) == ({"x": (0, 2, 3, 1)}, {"y": (0, 2, 3, 1)})
    assert target != "nhwc" or transposes(result.model) == 0


def test_the_solver_takes_the_new_layout_into_account():
    assert transposes(relaid(onnx.load(SAMPLES / "channels_last.onnx"), input_layouts="nhwc:nchw").model) == 0


@pytest.mark.parametrize("layouts", [["a:0:BTC:cbt"], "a:0:xyz:zxy", {"a:0": "abc:cab"}, {"a:0": ("abc", "cab")}])
def test_any_letters_work_and_names_may_hold_colons(layouts):
    assert relaid(parse(TWO_INPUTS), input_layouts=layouts).report.inputs == {"a:0": (2, 0, 1), "b": (0, 1, 2)}


@pytest.mark.parametrize(
    ("layouts", "message"),
    [
        ("abc:cab", "2 inputs of rank 3.*`a:0`.*`b`"),
        ("ab:ba", "0 inputs of rank 2"),
        ("image:abc:cab", "no input `image`.*`a:0`.*`b`"),
        ("b:nchw:nhwc", "3 letters, not 4"),
        (["b:abc:cab", "b:abc:bca"], "two layouts"),
        *((text, "no input layout") for text in ("nhwc", ":", "b:abc:abd", "b:aab:aba", "b:abc:ab", "b:012:201")),
        *((wrong, "no input layout") for wrong in (3, [3], {"b": (2, 0, 1)}, {"b": None})),
    ],
)
def test_a_wrong_layout_is_refused(layouts, message):
    with pytest.raises(UsageError, match=message):
        layoutopt.optimize(parse(TWO_INPUTS), input_layouts=layouts)


@pytest.mark.parametrize("keyword", ["input_shapes", "input_data"])
def test_shapes_and_data_go_by_name(keyword):
    with pytest.raises(UsageError, match="pass a dict"):
        layoutopt.optimize(parse(TWO_INPUTS), **{keyword: np.ones(3, int)})


def test_the_same_layout_changes_nothing():
    model = parse(TWO_INPUTS)
    assert layoutopt.optimize(model, input_layouts="b:abc:abc").model == layoutopt.optimize(model).model


def test_an_output_that_is_also_read_keeps_its_old_layout_inside():
    relaid(
        parse("(float[2,3] x) => (float[2,3] y, float[2,3] z) { y = Relu(x)  z = Softmax(y) }"),
        output_layouts="y:ab:ba",
    )


def test_a_constant_output_takes_a_layout():
    result = relaid(
        parse("(float[4] x) => (float[2,3] c, float[4] y) { y = Relu(x) }", c=(2, 3)), output_layouts="ab:ba"
    )
    assert transposes(result.model) == 0


def test_a_tensor_that_is_input_and_output_takes_one_layout_as_both():
    model = parse("(float[2,3] x) => (float[2,3] x, float[2,3] y) { y = Relu(x) }")
    relaid(model, input_layouts="x:ab:ba", output_layouts="x:ab:ba")
    with pytest.raises(UsageError, match="both an input and an output"):
        layoutopt.optimize(model, input_layouts="x:ab:ba")


def test_an_overridable_initializer_is_transposed_with_its_input():
    model = parse("(float[2,3] x, float[2,3] c) => (float[2,3] y) { y = Add(x, c) }", c=(2, 3))
    feeds = {"x": draw_feeds(model)["x"]}
    assert_same(run(relaid(model, input_layouts="c:ab:ba").model, feeds), run(model, feeds))


def test_a_subgraph_reads_the_input_as_it_was():
    model = parse("""(float[2,3] x, bool c) => (float[2,3] y) { y = If(c) <
        then_branch = a () => (float[2,3] p) { p = Softmax(x) },
        else_branch = b () => (float[2,3] q) { q = Neg(x) }> }""")
    relaid(model, input_layouts="ab:ba", output_layouts="ab:ba")


def test_shapes_and_data_are_given_in_the_old_layout():
    model = parse(CONV, w=(4, 3, 1, 1))
    data = np.random.default_rng(0).standard_normal((1, 3, 5, 7))
    for given in ({"input_shapes": {"x": data.shape}}, {"input_data": {"x": data}}):
        report = relaid(model, input_layouts="nchw:nhwc", **given).report
        assert report.sample_shapes == {"x": (1, 5, 7, 3)}
        assert report.after.bytes == data.size * 4


def test_an_input_of_unknown_rank_takes_a_layout():
    model = parse("(float[] x) => (float[] y) { y = Softmax<axis=1>(x) }")
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)}
    result = layoutopt.optimize(model, input_layouts="abc:cab", input_data=feeds)
    assert_same(run(result.model, {"x": feeds["x"].transpose(2, 0, 1).copy()}), run(model, feeds))


def test_verify_needs_to_be_told_the_layouts():
    model = parse("(float[3,3] x) => (float[3,3] y) { y = Softmax(x) }")
    result = relaid(model, input_layouts="ab:ba").model
    assert layoutopt.verify(model, result, input_layouts="ab:ba")
    assert not layoutopt.verify(model, result)
