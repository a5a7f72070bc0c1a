"""Forms that ONNX allows and some runtime gets wrong are written only if a profile asks for them."""

import numpy as np
import pytest
from kit import assert_stable, attribute, node_of, optimise, parse

from layoutopt import Target, explain


def around(call, result="1,3,4,5"):
    return f"""(float[1,3,4,5] x) => (float[{result}] y) {{
        t = Transpose<perm=[0,2,3,1]>(x)  z = {call}  y = Transpose<perm=[0,3,1,2]>(z) }}"""


@pytest.mark.parametrize("target", ["onnx", "nchw", "nhwc", "qnn"])
def test_no_gemm_reads_transposed_data_before_a_constant(target):
    model = parse("(float[3,4] x) => (float[4,5] y) { t = Transpose(x)  y = MatMul(t, w) }", w=(3, 5))
    for node in optimise(model, target=target).graph.node:
        assert not (node.op_type == "Gemm" and attribute(node, "transA") and node.input[0] == "x")
    asked = optimise(model, left=0, target=Target.load(target, forms={"gemm_on_transposed_data": True}))
    assert attribute(node_of(asked, "Gemm"), "transA") == 1


def test_an_einsum_keeps_its_equation():
    model = parse(around('Einsum<equation="nhwc,cd->nhwd">(t, w)'), w=(3, 3))
    assert attribute(node_of(optimise(model, left=2, target="nchw"), "Einsum"), "equation") == b"nhwc,cd->nhwd"
    optimise(model, left=0, target=Target.load("nchw", forms={"einsum_equation": True}))


def test_a_slope_gets_the_rank_of_its_data():
    result = optimise(parse(around("PRelu(t, slope)"), slope=(3,)), left=0)
    assert [list(tensor.dims) for tensor in result.graph.initializer] == [[1, 3, 1, 1]]


@pytest.mark.parametrize(
    ("call", "form"), [("PRelu(t, slope)", "channels_last_prelu"), ("Resize(t, , scales)", "channels_last_resize")]
)
def test_an_operator_stays_channels_first(call, form):
    text = f"""(float[1,4,5,3] x) => (float[1,?,?,3] y) {{
        t = Transpose<perm=[0,3,1,2]>(x)  z = {call}  y = Transpose<perm=[0,2,3,1]>(z) }}"""
    model = parse(text, slope=(3, 1, 1), scales=np.float32([1, 1, 2, 2]))
    optimise(model, left=2, target="nchw")
    optimise(model, left=0, target=Target.load("nchw", forms={form: True}))


def test_by_default_a_softmax_stays_on_the_last_axis():
    assert attribute(node_of(optimise(parse(around("Softmax(t)")), left=2), "Softmax"), "axis") in (None, -1, 3)


def test_a_bias_behind_a_squeezed_conv_goes_into_it():
    text = """(float[1,3,1,9] x) => (float[1,7,4] y) { c = Conv(x, w)  s = Squeeze(c, axes)
        t = Transpose<perm=[0,2,1]>(s)  a = Add(t, bias)  back = Transpose<perm=[0,2,1]>(a)  r = Relu(back)
        u = Conv<pads=[1,1]>(r, v)  y = Transpose<perm=[0,2,1]>(u) }"""
    result = optimise(parse(text, w=(4, 3, 1, 3), v=(4, 4, 3), axes=[2], bias=(4,)))
    assert [len(node.input) for node in result.graph.node if node.op_type in ("Conv", "Add")] == [3, 2]


@pytest.mark.parametrize("inline", [True, False])
def test_under_qnn_a_slope_per_channel_stays_on_axis_1(inline):
    text = "(float[1,3,4,5] x) => (float[1,3,4,5] y) { c = Conv(x, w)  p = PRelu(c, slope)  y = Conv(p, w) }"
    model, target = parse(text, w=(3, 3, 1, 1), slope=(3, 1, 1)), Target.load("qnn", inline=inline)
    assert_stable(model, target=target)
    assert explain(model, target=target).after.net_transposes == (0 if inline else 2)
    assert [list(t.dims) for t in optimise(model, target=target).graph.initializer if t.name != "w"] == [[3, 1, 1]]
