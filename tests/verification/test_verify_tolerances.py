import json

import numpy as np
import pytest
from verify_kit import check, floats, model, scalar


def scaled(factor, kind="float", dtype=np.float32):
    return model(f"({kind}[50] x) => ({kind}[50] y) {{ y = Mul(x, k) }}", k=scalar(factor, dtype))


@pytest.mark.parametrize(
    ("kind", "dtype", "size", "rounding", "mistake"),
    [
        ("float", np.float32, 1e-6, 1e-6, 1e-3),
        ("float", np.float32, 1e6, 1e-6, 1e-3),
        ("float16", np.float16, 1, 2e-3, 0.1),
        ("double", np.float64, 1, 1e-13, 1e-6),
    ],
)
def test_tolerance_follows_type_and_scale(kind, dtype, size, rounding, mistake):
    a = scaled(size, kind, dtype)
    assert check(a, scaled(size * (1 + rounding), kind, dtype)).outputs[0].verdict == "close"
    assert check(a, scaled(size * (1 + mistake), kind, dtype)).outputs[0].verdict == "differs"


def test_given_tolerances_replace_the_defaults():
    assert check(scaled(1), scaled(1.01), rtol=0.02)
    assert check(scaled(1), scaled(1.01), atol=0.1)
    assert not check(scaled(1), scaled(1.000001), rtol=0, atol=0)


def test_an_outlier_does_not_hide_the_rest():
    graph = "(float[50] x) => (float[50] y) { y = Add(x, k) }"
    offsets = np.array([1e9] + [0] * 49, np.float32)
    assert not check(model(graph, k=offsets), model(graph, k=offsets + 1))


def test_nan_must_be_in_the_same_places_and_the_report_stays_strict_json():
    a = model("(float[50] x) => (float[50] y) { y = Sqrt(x) }")
    result = check(a, model("(float[50] x) => (float[50] y) { m = Abs(x) y = Sqrt(m) }"))
    assert check(a).verified
    assert "NaN" in result.first_difference.reason
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["outputs"][0]["shape"] == [50]


def test_large_integers_are_compared_exactly():
    graph = "(int64[9] x) => (int64[9] y) { y = Add(x, k) }"
    assert not check(model(graph, k=scalar(2**60, np.int64)), model(graph, k=scalar(2**60 + 1, np.int64)))


def test_a_sum_that_cancels_is_judged_by_its_terms():
    centre = "mean = ReduceMean(x, last) c = Sub(x, mean)"
    constants = {"last": np.array([1]), "first": np.array([0])}
    a = model(f"(float[9,99] x) => (float[9] y) {{ {centre} y = ReduceSum<keepdims=0>(c, last) }}", **constants)
    b = model(
        f"""(float[9,99] x) => (float[9] y) {{ {centre}
            c__pv10 = Transpose(c) y = ReduceSum<keepdims=0>(c__pv10, first) }}""",
        **constants,
    )
    assert check(a, b).verified


NEAR_TIES = np.tile(np.array([1, 1 + 2e-7, 0], np.float32), (40, 1))


def argmax(body="s = Mul(x, k)", factors=(1, 1, 1), attributes=""):
    graph = f"(float[40,3] x) => (int64[40] y) {{ {body} y = ArgMax<axis=1, keepdims=0 {attributes}>(s) }}"
    return model(graph, k=np.array(factors, np.float32))


@pytest.mark.parametrize("body", ["s = Mul(x, k)", "other = Mul(x, k) more = Relu(other) s = Abs(more)"])
def test_a_near_tie_is_told_from_a_wrong_index(body):
    data = {"x": NEAR_TIES}
    assert check(argmax(), argmax(body, (1 + 5e-7, 1, 1)), input_data=data).outputs[0].verdict == "near-tie"
    assert check(argmax(), argmax(body, (1.1, 1, 1)), input_data=data).outputs[0].verdict == "differs"


def test_a_near_tie_is_seen_without_any_tensor_in_common():
    a = model("(float[40,3] x) => (int64[40] y) { y = ArgMax<axis=1, keepdims=0>(x) }")
    assert check(a, argmax(factors=(1 + 5e-7, 1, 1)), input_data={"x": NEAR_TIES}).outputs[0].verdict == "near-tie"
    assert not check(a, argmax(factors=(1, 1, -1)))


def test_another_tie_rule_is_a_mistake():
    assert not check(argmax("s = Relu(x)"), argmax("s = Relu(x)", attributes=", select_last_index=1"))


def quantised(factor, zero=0):
    return model(
        """(float[200,200] x) => (float[200,200] y) {
            m = Mul(x, k) q = QuantizeLinear(m, step, zero) d = DequantizeLinear(q, step, back) y = MatMul(d, w) }""",
        k=scalar(factor),
        step=scalar(0.03),
        zero=scalar(zero, np.int8),
        back=scalar(0, np.int8),
        w=floats(200, 200),
    )


def test_flipped_quantisation_steps_are_rounding_but_a_shifted_one_is_not():
    assert check(quantised(1), quantised(1 + 4e-6), deep=True).outputs[0].verdict == "rounding"
    assert check(quantised(1), quantised(1, zero=1)).first_difference.tensor == "q"


def test_a_small_mistake_that_grows_is_not_taken_for_rounding():
    graph = "(float[50] x) => (float[50] y) { m = Add(x, k) y = Sub(m, large) }"
    a, b = (model(graph, k=scalar(k), large=scalar(1000)) for k in (1000, 1000.1))
    assert check(a, b).first_difference.tensor == "m"
