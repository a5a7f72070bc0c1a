"""A target's limits hold for the whole model, and what cannot be brought within them is named."""

from itertools import permutations

import numpy as np
import pytest
from kit import TARGETS, highest_rank, operators, optimise, parse, with_forms

import layoutopt
from layoutopt import Target

RANK_4 = Target.load("nchw", max_rank=4)
NO_EINSUM = Target.load("onnx", forbidden=["Einsum"])


@pytest.mark.parametrize("batch", [1, 2, "N"])
@pytest.mark.parametrize("target", TARGETS)
def test_a_pixel_unshuffle_leaves_no_high_rank(target, batch):
    text = f"""(float[{batch},3,4,6] x) => (float[{batch},12,2,3] y) {{ r = Reshape(x, cut)
        t = Transpose<perm=[0,1,3,5,2,4]>(r)  y = Reshape(t, joined) }}"""
    model = parse(text, cut=[-1, 3, 2, 2, 3, 2], joined=[-1, 12, 2, 3])
    assert highest_rank(with_forms(model, Target.load(target, max_rank=4))[0]) == 4


@pytest.mark.parametrize("perm", list(permutations(range(6)))[7::60])
def test_a_transpose_of_high_rank_goes_in_steps(perm):
    text = f"(float[6,8,6] x) => (float[288] y) {{ r = Reshape(x, cut)  t = Transpose<perm={list(perm)}>(r)  y = Reshape(t, flat) }}"
    assert highest_rank(optimise(parse(text, cut=[2, 3, 2, 4, 3, 2], flat=[-1]), target=RANK_4)) <= 4


@pytest.mark.parametrize(
    "call", ["Add(r, w)", "Softmax(r)", "ReduceMax(r, axes)", "Concat<axis=1>(r, r)", "MatMul(r, square)"]
)
def test_an_operator_of_high_rank_has_its_axes_merged(call):
    text = f"(float[6,4,6] x) => (float[?] y) {{ r = Reshape(x, cut)  z = {call}  y = Reshape(z, flat) }}"
    model = parse(text, cut=[2, 3, 4, 2, 3], flat=[-1], w=(1, 1, 3), axes=[1], square=(3, 3))
    assert highest_rank(with_forms(model, RANK_4)[0]) <= 4


def test_each_node_that_stays_too_high_is_named():
    text = "(float[1,2,3,4,5] x) => (float[1,2,3,4,5] y) { first = Conv(x, w)  y = Conv(first, w) }"
    (note,) = layoutopt.explain(parse(text, w=(2, 2, 1, 1, 1)), target=RANK_4).notes
    assert note.endswith("takes 4 at most: Conv `first`, Conv `y`")


@pytest.mark.parametrize(
    ("equation", "shapes", "rank"),
    [
        ("bhqd,bhkd->bhqk", ["N,2,3,4", "N,2,5,4"], 4),
        ("blhk,hkt->blt", ["2,L,3,4", "3,4,5"], 3),
        ("...ij,...jk->...ki", ["2,3,4", "1,4,5"], 3),
        ("ij,jk,kl", ["2,3", "3,4", "4,5"], 2),
        ("i,j->ji", ["3", "4"], 2),
        ("abc->ca", ["2,3,4"], 2),
        ("ab,ab->", ["2,3", "2,3"], 0),
        ("ab,cb->ac", ["2,1", "3,4"], 2),
    ],
)
def test_a_forbidden_einsum_is_lowered(equation, shapes, rank):
    inputs = ", ".join(f"float[{shape}] x{index}" for index, shape in enumerate(shapes))
    names, result = ", ".join(f"x{index}" for index in range(len(shapes))), f"[{','.join('?' * rank)}]" * bool(rank)
    model = parse(f'({inputs}) => (float{result} y) {{ y = Einsum<equation="{equation}">({names}) }}')
    assert "Einsum" not in operators(with_forms(model, NO_EINSUM)[0])


def test_an_einsum_with_a_diagonal_stays_and_is_named():
    model = parse('(float[3,3] x) => (float[3] y) { y = Einsum<equation="ii->i">(x) }')
    assert layoutopt.explain(model, target=NO_EINSUM).notes[0].endswith("forbids Einsum: Einsum `y`")


@pytest.mark.parametrize("target", TARGETS)
def test_an_einsum_that_only_permutes_is_a_transpose(target):
    text = '(float[2,3,4] x) => (float[2,3,4] y) { t = Einsum<equation="abc->acb">(x)  r = Relu(t)  y = Transpose<perm=[0,2,1]>(r) }'
    assert operators(optimise(parse(text), target=target)) == {"Relu": 1}


def test_top_k_stays_on_the_last_axis_only_if_the_target_says_so():
    text = """(float[2,3,4] x) => (float[2,2,4] y) { t = Transpose<perm=[0,2,1]>(x)  v, i = TopK(t, k)
        y = Transpose<perm=[0,2,1]>(v) }"""
    optimise(parse(text, k=np.array([2])), left=2, target=Target.load("nhwc", last_axis=["TopK"]))
    optimise(parse(text, k=np.array([2])), left=0, target="qnn")


@pytest.mark.parametrize("last", [1, 3])
def test_a_matrix_keeps_its_columns_when_a_product_is_lowered(last):
    text = f"(float[24,2,{last}] x) => (float[?] y) {{ r = Reshape(x, cut)  z = MatMul(w, r)  y = Reshape(z, flat) }}"
    model = parse(text, cut=[2, 3, 4, 2, last], flat=[-1], w=(5, 2))
    assert highest_rank(with_forms(model, Target.load("qnn", max_rank=3))[0]) <= 3


def test_a_node_whose_data_is_never_read_is_not_lowered_over_and_over():
    text = "(float[N,2,3,4,5] x) => (int64[5] y) { joined = Concat<axis=0>(x, x)  y = Shape(joined) }"
    assert with_forms(parse(text), "qnn")[1]["low_rank"] == 0
