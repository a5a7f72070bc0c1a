"""Variants compete on cost, and a profile switches and prices them."""

import pytest
from kit import TARGETS, assert_stable, operators, optimise, parse

from layoutopt import Target
from layoutopt.targets.forms import LAYOUT_LAWS

LINEAR_ON_CHANNELS = """(float[2,3,4,5] x) => (float[2,6,4,5] y) {
    t = Transpose<perm=[0,2,3,1]>(x)  m = MatMul(t, w)  y = Transpose<perm=[0,3,1,2]>(m) }"""


@pytest.mark.parametrize(
    ("settings", "op_type"),
    [({}, "Conv"), ({"costs": {"conv_1x1": 0.1}}, "MatMul"), ({"forms": {"conv_1x1": False}}, "MatMul")],
)
def test_of_two_variants_in_the_same_layout_the_cheaper_wins(settings, op_type):
    result = optimise(parse(LINEAR_ON_CHANNELS, w=(3, 6)), left=0, target=Target.load("nchw", **settings))
    assert operators(result).keys() - {"Reshape"} == {op_type}


def test_a_variant_that_costs_more_than_the_transposes_is_not_taken():
    dear = Target.load("nchw", costs={law.form.name: 100 for law in LAYOUT_LAWS if law.form})
    optimise(parse(LINEAR_ON_CHANNELS, w=(3, 6)), left=2, target=dear)


def test_a_cheaper_variant_is_a_gain_where_no_transpose_goes():
    model = parse("(float[2,3,4] x) => (float[2,3,5] y) { y = MatMul(x, w) }", w=(4, 5))
    target = Target.load("nchw", costs={"gemm": -0.5})
    assert "Gemm" not in operators(optimise(model, target="nchw"))
    assert "Gemm" in operators(optimise(model, left=0, target=target))
    assert_stable(model, target=target)


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_written_as_a_profile_means_the_same(name, tmp_path):
    target = Target.load(name, forms={"conv_1x1": False}, costs={"softmax": [1, 2, 3.5]})
    (tmp_path / "kept.toml").write_text(target.to_profile())
    assert Target.load(tmp_path / "kept.toml").to_profile() == target.to_profile()
    assert not Target.load(tmp_path / "kept.toml").uses("conv_1x1")
