import subprocess
import sys

import numpy as np
import pytest
from verify_kit import check, floats, model, scalar, settings_of

import layoutopt
from layoutopt.errors import CannotVerifyError, UsageError
from layoutopt.files.source import Source
from layoutopt.verification.feeds.trials import run_reference
from layoutopt.verification.running.preparation import prepare_pair

RELU = "(float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Relu(x) }"


def feeds(proto, **settings):
    program, _ = prepare_pair(Source(proto), Source(proto), 0)
    return [trial.draw.feeds() for trial in run_reference(program, settings_of(**settings)).trials]


def test_free_sizes_differ_within_and_between_trials():
    first, second = (trial["x"].shape for trial in feeds(model(RELU)))
    assert len({first[0], first[2], first[3]}) == len({second[0], second[2], second[3]}) == 3
    assert all(first[axis] != second[axis] for axis in (0, 2, 3))


def test_a_given_shape_comes_first_and_another_follows():
    first, second = (trial["x"].shape for trial in feeds(model(RELU), input_shapes={"x": (1, 3, 8, 9)}))
    assert first == (1, 3, 8, 9) != second


def test_given_data_is_fed_in_every_trial():
    data = floats(1, 3, 2, 2)
    assert all(np.array_equal(trial["x"], data) for trial in feeds(model(RELU), input_data={"x": data.astype(float)}))


def test_the_seed_decides_the_values():
    same, again, other = (feeds(model(RELU), seed=seed)[0]["x"] for seed in (1, 1, 2))
    assert np.array_equal(same, again) and not np.array_equal(same, other)


def test_indices_cover_their_range_and_stay_in_it():
    graph = "(float[n,7] x, int64[99] i) => (float[?,?] y) { t = Transpose(x) y = Gather(t, i) }"
    assert set(feeds(model(graph))[0]["i"]) == set(range(7))


def test_scattered_coordinates_are_distinct():
    graph = "(float[2,5] x, int64[10,2] i, float[10] u) => (float[2,5] y) { y = ScatterND(x, i, u) }"
    assert set(map(tuple, feeds(model(graph))[0]["i"])) == set(np.ndindex(2, 5))


def test_segment_ids_are_sorted():
    graph = """(float[30] x, int32[30] ids) => (int32[30] y) { y = layoutopt.ops.SegmentMax<num_segments=4>(x, ids) }
        <domain: "layoutopt.ops", opset_import: ["": 18]> SegmentMax <num_segments> (x, ids) => (y) { y = Abs(ids) }"""
    ids = feeds(model(graph))[0]["ids"].tolist()
    assert ids == sorted(ids) and set(ids) == {0, 1, 2, 3}


@pytest.mark.parametrize("wrong", ["then", "else"])
def test_both_branches_are_taken(wrong):
    def branches(then="Relu", **other):
        return model(
            f"""(bool c, float[9] x) => (float[9] y) {{ y = If(c) <
                then_branch = t () => (float[9] p) {{ p = {then}(x) }},
                else_branch = e () => (float[9] q) {{ q = {other.get("else", "Neg")}(x) }}> }}"""
        )

    assert check(branches()).verified
    assert not check(branches(), branches(**{wrong: "Abs"}))


def test_an_overridable_initializer_is_overridden():
    graph = "(float[4] x, float[4] w) => (float[4] y) {{ y = Add(x, {}) }}"
    a, folded = (model(graph.format(name), w=floats(4), copy=floats(4)) for name in ("w", "copy"))
    assert check(a).verified
    assert not check(a, folded)


def test_random_operators_draw_the_same_on_both_sides():
    draws = ["p = RandomNormalLike(x)", "q = RandomNormalLike(x)"]
    graph = "(float[n,4] x) => (float[n,4] y) {{ {} {} d = Sub(p, q) y = Mul(x, d) }}"
    result = check(model(graph.format(*draws)), model(graph.format(*reversed(draws))), deep=True, trials=3)
    assert result.verified and not result.notes


@pytest.mark.parametrize(
    "graph",
    [
        "(float[n,1,h,w] x) => (float[?,?,?,?] y) { y = Conv(x, kernel) }",
        "(float[?,?,?] x, float[?,?,?] z) => (float[?,?,?] y) { y = Add(x, z) }",
        "(float[?,6] x, float[?,6] z) => (float[?,?] y) { y = Concat<axis=1>(x, z) }",
        "(float[] x) => (float[] y) { t = Transpose<perm=[0,3,1,2]>(x) y = Conv(t, kernel) }",
        "(float[3,4] x, int64[2] shape) => (float[?,?] y) { y = Reshape(x, shape) }",
        "(float[3,4,5] x, int64[2] axes) => (float[?,?,?] y) { y = ReduceMax(x, axes) }",
        "(int32[50] x, int32[50] z) => (int32[50] y) { y = Div(x, z) }",
        "(float[1,1,4,4] x, float[4] scales) => (float[?,?,?,?] y) { y = Resize(x, , scales) }",
    ],
)
def test_inputs_that_run_are_found(graph):
    assert check(model(graph, kernel=floats(2, 1, 40, 40))).verified


def test_the_flag_is_named_when_nothing_runs():
    a = model("(float[n] x) => (float[1237] y) { y = Reshape(x, shape) }", shape=np.array([1237]))
    with pytest.raises(CannotVerifyError, match="--input-shape") as refusal:
        check(a)
    assert "\n" not in str(refusal.value)
    assert check(a, input_shapes={"x": [1237]}).verified


def test_a_huge_input_is_refused():
    with pytest.raises(CannotVerifyError, match=r"too large.*--no-verify"):
        check(model("(float[100000,100000,1000] x) => (float[] y) { y = Relu(x) }"))


def test_layouts_are_applied_to_inputs_and_outputs():
    a = model("(float[4,4,4] x) => (float[4,4,4] y) { y = Softmax<axis=2>(x) }")
    b = model("(float[4,4,4] x) => (float[4,4,4] y) { y = Softmax<axis=0>(x) }")
    assert check(a, b, input_vectors={"x": (2, 0, 1)}, output_vectors={"y": (2, 0, 1)}, deep=True).verified
    assert not check(a, b, input_vectors={"x": (2, 0, 1)}, output_vectors={"y": (1, 2, 0)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input_shapes": {"image": [1]}}, "its inputs are 'x'"),
        ({"output_layouts": {"z": "ab:ba"}}, "its outputs are `y`"),
        ({"input_shapes": {"x": [1, 3]}}, r"declared \[n,3,h,w\]"),
        ({"input_shapes": {"x": [1, 4, 2, 2]}}, "declared"),
        ({"input_shapes": {"x": [-1, 3, 2, 2]}}, "negative"),
        ({"input_data": {"x": scalar(1)}}, "declared"),
        ({"input_data": {"x": np.ones((1, 3, 2, 2), int)}}, "is float32"),
        ({"input_data": {"x": floats(1, 3, 2, 2)}, "input_shapes": {"x": [2, 3, 2, 2]}}, "different shapes"),
        ({"input_data": {"x": [[1.0, 2.0], [3.0]]}}, "ragged"),
        ({"trials": 0}, "--trials"),
        ({"seed": -1}, "--seed"),
        ({"rtol": float("nan")}, "--rtol"),
        ({"atol": -1}, "--atol"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        layoutopt.verify(model(RELU), model(RELU), **settings)


def test_importing_does_not_load_onnxruntime():
    code = "import sys, layoutopt.verification; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
