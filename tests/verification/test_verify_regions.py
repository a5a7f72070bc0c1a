import numpy as np
import pytest
from verify_kit import check, floats, model

from layoutopt.errors import CannotVerifyError

ORIGINAL = """(float[4,4,4] x) => (float[4,4,4] y) {
    t = Transpose<perm=[2,0,1]>(x) s = Softmax<axis=0>(t) u = Transpose<perm=[1,2,0]>(s)
    v = vendor.Magic<level=1>(u)
    p = Transpose<perm=[2,0,1]>(v) q = Softmax<axis=0>(p) y = Transpose<perm=[1,2,0]>(q) }"""


def rewritten(before=2, after=2, level=1):
    return model(
        f"""(float[4,4,4] x) => (float[4,4,4] y) {{
            renamed = Softmax<axis={before}>(x) v = vendor.Magic<level={level}>(renamed)
            y = Softmax<axis={after}>(v) }}"""
    )


def test_regions_agree_but_are_not_called_verified():
    result = check(model(ORIGINAL), rewritten())
    assert result.agree and not result.verified
    assert "verified" not in result.summary()
    assert result.to_dict()["coverage"] == {
        "nodes_checked": 6,
        "nodes": 7,
        "regions_checked": 2,
        "regions": 2,
        "operators_not_run": ["vendor.Magic"],
    }


@pytest.mark.parametrize(("mistake", "tensor"), [({"before": 0}, "renamed"), ({"after": 0}, "y"), ({"level": 2}, "v")])
def test_a_mistake_in_any_region_is_caught(mistake, tensor):
    assert check(model(ORIGINAL), rewritten(**mistake)).first_difference.tensor == tensor


def test_an_operator_that_changes_the_shape_is_followed_by_what_its_readers_need():
    graph = "(float[5] x) => (float[] y) { v = vendor.Magic(x) t = Transpose<perm=[0,3,1,2]>(v) y = Conv(t, w) }"
    assert check(model(graph, w=floats(2, 13, 3, 3))).coverage.nodes_checked == 2


def test_a_region_that_cannot_be_fed_is_reported():
    graph = "(float[5] x) => (float[] y) { r = Relu(x) v = vendor.Magic(r) y = Reshape(v, shape) }"
    result = check(model(graph, shape=np.array([1237])))
    assert (result.coverage.regions_checked, result.coverage.regions) == (1, 2)
    assert "was not run" in result.notes[0]


def test_nothing_to_run_is_refused():
    with pytest.raises(CannotVerifyError, match="--no-verify"):
        check(model("(float[5] x) => (float[5] y) { y = vendor.Magic(x) }"))


def test_an_operator_without_a_kernel_is_cut_out():
    graph = "(double[1,1,9,9] x) => (double[] y) { p = LpPool<kernel_shape=[2,2]>(x) y = Neg(p) }"
    assert check(model(graph)).coverage.operators_not_run == ("LpPool",)


def test_the_start_of_a_region_is_checked_when_its_end_cannot_be(monkeypatch):
    monkeypatch.setattr("layoutopt.verification.feeds.trials._SEARCH_SECONDS", 0)  # no sizes will do
    graph = """(float[5] x) => (float[] y) {{
        r = {}(x) v = vendor.Magic(r) joined = Concat<axis=0>(r, v) y = Reshape(joined, shape) }}"""
    a, b = (model(graph.format(op), shape=np.array([1237])) for op in ("Relu", "Neg"))
    assert check(a).coverage.nodes_checked == 1
    assert check(a, b).first_difference.tensor == "r"
