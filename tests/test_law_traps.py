"""Where a rewrite that looks right would round, overflow, swell or crash."""

import examples
import numpy as np
import pytest
from kit import operators, optimise, parse, run, with_forms

import layoutopt
from layoutopt.laws.moments import SPELLED_OUT


def model_of(text, kind=None, **constants):
    example = examples.read(text)
    if kind:
        examples.retype(example, kind)
    example.constants |= constants
    return example.model()


def test_an_epsilon_that_float32_cannot_hold_stays_out_of_an_attribute():
    text = "x[2,8] G[8] B[8] E[]:" + SPELLED_OUT.format([-1]).replace("0.125", "E")
    model, feeds = model_of(text, "float64", E=np.array(1e-60)), {"x": np.ones((2, 8))}
    for target in ("onnx", "qnn"):
        assert np.isfinite(run(optimise(model, target=target, feeds=feeds), feeds)[0]).all()


def test_a_scale_does_not_overflow_float16_weights():
    weight = np.full((4, 4), 300, np.float16)
    model = model_of("x[3,4] W[4,4]: m = MatMul(x, W)  y = Mul(m, 512.0)", "float16", W=weight)
    optimise(model, target="qnn", feeds={"x": np.full((3, 4), 1e-3, np.float16)})


def test_squares_do_not_overflow_in_a_float16_layer_norm_before_opset_17():
    model = model_of("opset=13 x[2,8,5] G[8,1] B[8,1]:" + SPELLED_OUT.format([1]), "float16")
    feeds = {"x": np.random.default_rng(0).uniform(-100, 100, (2, 8, 5)).astype(np.float16)}
    optimise(model, target="qnn", feeds=feeds, tolerance=2e-2)


def test_a_left_pad_longer_than_the_kernel():
    with_forms(model_of("x[1,2,4096] W[2,2,3]: y = Conv<pads=[600,0]>(x, W)"), "nchw", "rows")


def test_keys_that_are_tiled_are_not_taken_for_repeated_ones():
    model = model_of(
        "q[1,4,5,3] k[1,2,5,3] v[1,4,5,3]: u = Unsqueeze(k, [1])  e = Expand(u, [1,2,2,5,3])  r = Reshape(e, [1,4,5,3])"
        "  t = Transpose<perm=[0,1,3,2]>(r)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)"
    )
    assert not with_forms(model, "nchw", "grouped_queries")[1]["grouped_queries"]


def test_a_gain_is_not_spread_over_the_image():
    model = model_of("x[1,64,64,4,8] G[4,8] B[4,8]:" + SPELLED_OUT.format([1, 2, 4]))
    assert optimise(model, target="qnn").ByteSize() < model.ByteSize() + 2000


def test_two_readers_of_one_piece_of_a_sequence():
    model = model_of("x[2,4]: s = SplitToSequence<axis=1>(x, 2)  a = SequenceAt(s, 0)  b = SequenceAt(s, 0)")
    assert "SequenceAt" not in operators(optimise(model))


@pytest.mark.parametrize("base", ["onnx", "qnn"])
def test_a_profile_may_forbid_identity(base):
    model = model_of("x[2,3]: t = Transpose(x)  y = Transpose(t)")
    assert set(operators(optimise(model, target=layoutopt.Target.load(base, forbidden=["Identity"])))) == {"Reshape"}


def test_a_lifted_operator_follows_when_its_operand_is_replaced():
    model = parse(
        """(float[N,8,8,4] x, float[2,3,4] z) => (float[N,4,4,4] y, float[2,3,4] w) {
        e = Relu(x)  s = Shape(e)  r = Reshape(e, s)  i = Identity(r)  t = Transpose<perm=[0,3,1,2]>(i)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(t)  y = Transpose<perm=[0,2,3,1]>(p)
        a = Transpose<perm=[0,2,1]>(z)  b = Softmax(a)  w = Transpose<perm=[0,2,1]>(b) }"""
    )
    assert operators(optimise(model, target="qnn"))["MaxPool"] == 1


@pytest.mark.parametrize(
    ("signature", "opset", "node"),
    [
        ("(float[1,24,8,8] x) => (float[1,24,8,8] y)", 23, "RMSNormalization(x, gain)"),
        ("(float[1,4,6,8,8] x) => (float[1,4,6,8,8] y)", 23, "RMSNormalization(x, gain)"),
        ("(float[1,4,6,8,8] x) => (float[1,4,6,8,8] y)", 18, "Hardmax(x)"),
        ("(float[1,4,8,8] x) => (float[1,4,16,16] y)", 10, 'Resize<mode="linear">(x, scales)'),
    ],
)
def test_what_a_kernel_gets_wrong_is_right_without_the_check(signature, opset, node, real_chips):
    constants = {"gain": (8,), "scales": np.float32([1, 1, 2, 2])}
    model = parse(f"{signature} {{ y = {node} }}", opset, **{k: v for k, v in constants.items() if k in node})
    (reading,) = layoutopt.measure(layoutopt.optimize(model, target="qnn", verify=False).model, on="qnn:v73").tried
    assert reading.snr > 50 and not reading.on_cpu
