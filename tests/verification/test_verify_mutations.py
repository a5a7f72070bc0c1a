"""Hand-made rewrites pass, and each mistake that an optimiser could make in them is caught where it is made."""

import itertools

import numpy as np
import pytest
from verify_kit import check, floats, model, scalar

from layoutopt.verification.judging import steps

ENDINGS = {
    "plain": "y = Identity(u)",
    "tiny": "y = Mul(u, tiny)",
    "saturated": "v = Add(u, large) y = Sigmoid(v)",
    "all NaN": "v = Sub(u, large) y = Sqrt(v)",
    "unmoved": "v = Mul(u, zero) y = Add(v, offsets)",
}
PERMS = [perm for perm in itertools.permutations(range(3)) if perm != (0, 1, 2)]


def inverse(perm):
    return tuple(np.argsort(perm).tolist())


def rewrite(shape, perm, axis, ending, seed, mistake=None):
    """Transpose, Mul, Softmax and Transpose back; and the same with no Transposes, but for the mistake."""
    back = inverse(perm)
    weights = floats(*(shape[each] for each in perm), seed=seed)
    common = {"tiny": scalar(1e-6), "large": scalar(100), "zero": scalar(0), "offsets": floats(*shape)}
    head = f"(float{list(shape)} x) => (float{list(shape)} y)"
    a = model(
        f"""{head} {{ t = Transpose<perm={list(perm)}>(x) m = Mul(t, w) s = Softmax<axis={axis}>(m)
            u = Transpose<perm={list(back)}>(s) {ENDINGS[ending]} }}""",
        w=weights,
        **common,
    )
    right = weights.transpose(back)
    stored = {"unpermuted constant": weights, "inverse perm": weights.transpose(perm)}.get(mistake, right)
    stored = stored.reshape(shape)
    new_axis = axis if mistake == "wrong axis" else perm[axis]
    m = "m__pv" + "".join(map(str, back))
    b = model(f"{head} {{ {m} = Mul(x, w) u = Softmax<axis={new_axis}>({m}) {ENDINGS[ending]} }}", w=stored, **common)
    culprit = m if not np.array_equal(stored, right) else "u" if new_axis != perm[axis] else None
    return a, b, culprit


@pytest.mark.one_in(2)
@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("mistake", [None, "wrong axis", "inverse perm", "unpermuted constant"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (4, 4, 4)])
def test_a_mistake_is_caught_exactly_when_it_changes_a_value(shape, mistake, ending):
    for seed, perm in enumerate(PERMS):
        a, b, culprit = rewrite(shape, perm, seed % 3, ending, seed, mistake)
        result = check(a, b, seed=seed)
        assert result.agree == result.verified == (culprit is None), result.summary()
        if culprit:
            assert (result.first_difference.tensor, result.first_difference.node) == (culprit, f"make_{culprit}")


def test_the_layout_at_the_mistake_is_named():
    a, b, _ = rewrite((4, 4, 4), (1, 2, 0), 0, "plain", 0, "inverse perm")
    result = check(a, b)
    assert result.first_difference.layout == (2, 0, 1)
    assert "'m__pv201' (Mul 'make_m__pv201', layout [2, 0, 1])" in result.summary()


@pytest.mark.parametrize("mistake", [None, "wrong axis"])
def test_small_batches_find_the_same(monkeypatch, mistake):
    a, b, _ = rewrite((4, 4, 4), (1, 2, 0), 0, "saturated", 0, mistake)
    expected = check(a, b)
    monkeypatch.setattr(steps, "BATCH_BYTES", 1)
    assert check(a, b) == expected


@pytest.mark.parametrize(
    ("name", "agrees"),
    [("r__pv10", True), ("r__pv01", False), ("r__pv", True), ("r__pv01__pv01", True), ("r__pv201of2x2x4", True)],
)
def test_deep_holds_a_tensor_to_its_mark(name, agrees):
    a = model("(float[4,4] x) => (float[4,4] y) { r = Relu(x) y = Neg(r) }")
    b = model(
        f"""(float[4,4] x) => (float[4,4] y) {{
            h = Transpose(x) {name} = Relu(h) k = Transpose({name}) y = Neg(k) }}"""
    )
    assert check(a, b).verified
    assert check(a, b, deep=True).agree == agrees


def saturated(body, **constants):
    graph = f"(float[4,4] x) => (float[4,4] y) {{ {body} v = Add(u, large) y = Sigmoid(v) }}"
    return model(graph, large=scalar(100), **constants)


def test_a_foreign_mistake_behind_a_saturated_output_is_caught():
    result = check(saturated("u = Mul(x, w)", w=floats(4, 4)), saturated("u = Mul(x, w)", w=floats(4, 4).T))
    assert result.first_difference.tensor == "u"


@pytest.mark.parametrize(
    "body",
    ["h = Transpose(x) p = Neg(h) q = Tanh(p) u = Transpose(q)", "p = Tanh(x) q = Neg(p) u = Identity(q)"],
    ids=["another layout", "unrelated tensors"],
)
def test_foreign_names_raise_no_alarm(body):
    result = check(saturated("p = Neg(x) q = Tanh(p) u = Identity(q)"), saturated(body), deep=True)
    assert result.verified


def test_a_check_that_could_not_fail_says_so():
    result = check(model("(float[3] x) => (float[3] y) { y = Mul(x, zero) }", zero=scalar(0)))
    assert result.agree and not result.verified
    assert "verified" not in result.summary()
    assert result.notes == ("output 'y' is constant, so it proves nothing",)
