"""Transposes that vanish into a product, a weight, a normalisation or a pixel shuffle."""

import numpy as np
import pytest
from kit import assert_stable, attribute, node_of, operators, optimise, parse

import layoutopt

TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"


def test_a_gemm_takes_transposed_operands_and_gives_a_transposed_result():
    body = "t = Transpose(a) u = Transpose(b) g = Gemm<alpha=0.5, beta=2.0>(t, u, bias) y = Transpose(g)"
    result = optimise(parse(f"(float[4,3] a, float[5,4] b) => (float[5,3] y) {{ {body} }}", bias=(5,)), left=0)
    assert list(node_of(result, "Gemm").input[:2]) == ["b", "a"]


@pytest.mark.parametrize("opset", [9, 18])
def test_a_matmul_of_matrices_becomes_a_gemm(opset):
    model = parse("(float[3,4] a, float[5,4] b) => (float[3,5] y) { t = Transpose(b) y = MatMul(a, t) }", opset)
    assert attribute(node_of(optimise(model, left=0), "Gemm"), "transB") == 1


def test_a_product_of_transposed_activations_swaps_them():
    swap = "Transpose<perm=[0,2,1]>"
    body = f"t = {swap}(a) u = {swap}(b) m = MatMul(t, u) y = {swap}(m)"
    result = optimise(parse(f"(float[2,4,3] a, float[2,5,4] b) => (float[2,5,3] y) {{ {body} }}"), left=0)
    assert list(node_of(result, "MatMul").input) == ["b", "a"]


def test_a_weight_absorbs_the_order_of_what_is_flattened_before_it_and_split_after_it():
    body = f"t = {TO_LAST}(x) f = Flatten(t) g = Gemm(f, w, b) r = Relu(g) s = Reshape(r, shape) y = {TO_FIRST}(s)"
    model = parse(
        f"(float[N,3,2,4] x) => (float[N,5,2,3] y) {{ {body} }}", w=(24, 30), b=(30,), shape=np.array([-1, 2, 3, 5])
    )
    assert operators(optimise(model, left=0)) == {"Reshape": 2, "Gemm": 1, "Relu": 1}
    assert_stable(model)


def convnext_block(shape, dtype="float"):
    body = f"t = {TO_LAST}(x) n = LayerNormalization(t, g, b) m = MatMul(n, w) a = Add(m, b) y = {TO_FIRST}(a)"
    rng, kind = np.random.default_rng(0), np.float16 if dtype == "float16" else np.float32
    constants = {name: rng.standard_normal(size).astype(kind) for name, size in {"g": 8, "b": 8, "w": (8, 8)}.items()}
    return parse(f"({dtype}[{shape}] x) => ({dtype}[{shape}] y) {{ {body} }}", **constants)


def test_a_linear_layer_on_an_image_that_may_be_empty_stays_a_matmul():
    body = f"s = Slice(x, one, end, two) t = {TO_LAST}(s) m = MatMul(t, w) y = {TO_FIRST}(m)"
    numbers = {"one": np.array([1]), "end": np.array([2**62]), "two": np.array([2])}
    model = parse(f"(float[1,8,L,5] x) => (float[1,4,?,5] y) {{ {body} }}", w=(8, 4), **numbers)
    assert operators(optimise(model, left=0, target="nchw"))["MatMul"] == 1


@pytest.mark.parametrize("shape", ["2,8,5,6", "N,8,5,6"])
def test_nchw_spells_out_a_layer_norm_and_makes_the_linear_layer_a_conv(shape):
    found = operators(optimise(convnext_block(shape), left=0, target="nchw"))
    assert (found["Conv"], found["ReduceMean"], found["LayerNormalization"]) == (1, 2, 0)


def test_a_spelled_out_layer_norm_does_not_overflow_in_float16():
    feeds = {"x": (np.random.default_rng(0).standard_normal((2, 8, 5, 6)) * 1000).astype(np.float16)}
    optimise(convnext_block("2,8,5,6", "float16"), left=0, feeds=feeds, tolerance=1e-2, target="nchw")


def test_nothing_is_re_expressed_where_that_saves_no_bytes():
    found = operators(optimise(convnext_block("2,8,5,6"), left=2))
    assert found == {"Transpose": 2, "LayerNormalization": 1, "MatMul": 1, "Add": 1}


def test_onnx_keeps_transposes_that_are_cheaper_than_a_slow_kernel():
    model = parse(
        f"(float[1,64,56,56] x) => (float[1,64,56,56] y) {{ t = {TO_LAST}(x) s = Softmax(t) y = {TO_FIRST}(s) }}"
    )
    any_axis = layoutopt.Target.load("onnx", last_axis=[])
    optimise(model, left=2, target=any_axis)
    optimise(model, left=0, target="nchw")
    assert "slower" in layoutopt.explain(model, target=any_axis).remaining[0].reason


def shuffle(before, factors, perm, after, opset=18):
    body = f"r = Reshape(x, a) t = Transpose<perm={perm}>(r) y = Reshape(t, b)"
    return parse(f"(float{before} x) => (float{after} y) {{ {body} }}", opset, a=np.array(factors), b=np.array(after))


@pytest.mark.parametrize(
    ("model", "target", "op_type"),
    [
        (shuffle([2, 12, 4, 5], [2, 3, 2, 2, 4, 5], [0, 1, 4, 2, 5, 3], [2, 3, 8, 10]), "onnx", "DepthToSpace"),
        (
            shuffle([2, 12, 4, 5], [2, 3, 2, 2, 4, 5], [0, 1, 4, 2, 5, 3], [2, 3, 8, 10], opset=9),
            "onnx",
            "DepthToSpace",
        ),
        (shuffle([2, 12, 4, 5], [2, 2, 2, 3, 4, 5], [0, 3, 4, 1, 5, 2], [2, 3, 8, 10]), "nchw", "DepthToSpace"),
        (shuffle([2, 3, 8, 10], [2, 3, 4, 2, 5, 2], [0, 3, 5, 1, 2, 4], [2, 12, 4, 5]), "onnx", "SpaceToDepth"),
        (shuffle([2, 3, 8, 10], [2, 3, 4, 2, 5, 2], [0, 1, 3, 5, 2, 4], [2, 12, 4, 5]), "onnx", "SpaceToDepth"),
        (shuffle([2, 4, 5, 12], [2, 4, 5, 2, 2, 3], [0, 1, 3, 2, 4, 5], [2, 8, 10, 3]), "nhwc", "DepthToSpace2d"),
        (shuffle([2, 8, 10, 3], [2, 4, 2, 5, 2, 3], [0, 1, 3, 2, 4, 5], [2, 4, 5, 12]), "nhwc", "SpaceToDepth2d"),
    ],
)
def test_a_pixel_shuffle_becomes_its_operator(model, target, op_type):
    assert operators(optimise(model, left=0, target=target))[op_type] == 1
    assert_stable(model, target=target)


def test_a_window_partition_is_not_disguised_as_a_pixel_shuffle():
    optimise(shuffle([2, 8, 10, 3], [2, 4, 2, 5, 2, 3], [0, 1, 3, 2, 4, 5], [40, 2, 2, 3]), left=1, target="nhwc")
