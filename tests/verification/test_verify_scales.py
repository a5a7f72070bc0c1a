"""A mistake does not hide behind large values, nor behind the sizes that happen to be tried."""

import numpy as np
import pytest
from kit import parse

import layoutopt

HIDING_PLACES = {
    "masked logits": (
        "(float[2,6,8] x, bool[2,6,8] mask) => (float[2,6,8] y) { p = LogSoftmax<axis=AXIS>(x)  y = Where(mask, low, p) }"
    ),
    "boxes": """(float[1,4,50] raw, float[1,20,50] x) => (float[1,24,50] y) { unit = Sigmoid(raw)  boxes = Mul(unit, side)
        p = Softmax<axis=AXIS>(x)  y = Concat<axis=1>(boxes, p) }""",
    "a float16 residual": """(float16[2,6,8] x, float16[2,6,8] skip) => (float16[2,6,8] y) { large = Mul(skip, gain)
        p = Softmax<axis=AXIS>(x)  y = Add(large, p) }""",
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_softmax_on_the_wrong_axis_is_caught_beside_large_values(place):
    constants = {"low": np.float32(-1e9), "side": np.float32(1280), "gain": np.float16(50)}
    right, wrong = (parse(HIDING_PLACES[place].replace("AXIS", axis), **constants) for axis in "21")
    assert layoutopt.verify(right, right).verified
    assert not layoutopt.verify(right, wrong)


def test_the_batch_is_tried_above_1_though_another_input_needs_1():
    text = """(float[N,T,6] x, float[S,6] style) => (float[N,T,6] y) { row = Squeeze<axes=[0]>(style)  s = Add(x, row)
        y = Softmax<axis=AXIS>(s) }"""
    assert not layoutopt.verify(*(parse(text.replace("AXIS", axis), opset=11) for axis in "10"))


def test_a_model_agrees_with_itself_where_float16_overflows():
    text = "(float16[4,64] x) => (bool[4,64] y) { m = Mul(x, gain)  e = Exp(m)  back = Log(e)  y = IsNaN(back) }"
    model = parse(text, gain=np.float16(8))
    assert layoutopt.verify(model, model)


def test_a_size_that_is_read_from_a_namesake_is_caught():
    text = "(float[N] a, float[N] b) => (int64[1] y, float[?] z) { y = Shape(INPUT)  z = Concat<axis=0>(a, b) }"
    difference = layoutopt.verify(*(parse(text.replace("INPUT", name)) for name in "ab")).first_difference
    assert difference.tensor == "y"


def test_a_reshape_that_fails_only_on_an_empty_input_is_caught():
    text = "(float[N,T,6] x) => (float[?,?,2,3] y) { y = Reshape(x, target) }"
    right, wrong = (parse(text, target=target) for target in ([0, 0, 2, 3], [0, -1, 2, 3]))
    assert 0 in layoutopt.verify(right, wrong).first_difference.input_shapes["x"]


def test_a_mask_as_long_as_past_and_sequence_is_found():
    text = """(float[B,P,4] past, float[B,T,4] new, float[B,L,1] mask) => (float[?,?,4] y) {
        all = Concat<axis=1>(past, new)  wide = Concat<axis=2>(all, mask)  y = MatMul(wide, w) }"""
    assert layoutopt.optimize(parse(text, w=(5, 4))).report.verified
