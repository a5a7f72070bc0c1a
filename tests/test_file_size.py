"""A result grows only where that buys speed, and holds equal constants once."""

import numpy as np
import pytest
from kit import assert_stable, operators, optimise, parse
from onnx import helper

import layoutopt

TIDY = layoutopt.Target.load("nchw", forms={"tidy": True})
FULL = np.array([1, 4, 64, 64])


def layers(making, count=6, **constants):
    """Each adds an `m` of its own, which `making` computes. A # stands for the layer's number."""
    body = " ".join(f"{making} a# = Add(v#, m#) v{at + 1} = Softmax(a#)".replace("#", str(at)) for at in range(count))
    return parse(f"(float[1,4,64,64] v0) => (float[1,4,64,64] v{count}) {{ {body} }}", **constants)


SPREAD = {
    "Expand": "m# = Expand(row, full)",
    "Tile": "m# = Tile(corner, repeats)",
    "ConstantOfShape": "m# = ConstantOfShape<value=float[1] {0.5}>(full)",
    "before": "n# = Neg(row) m# = Expand(n#, full)",
    "behind": "e# = Expand(row, full) k# = Constant<value_float=#.5>() m# = Mul(e#, k#)",
    "tiled, behind": "e# = Tile(corner, repeats) k# = Constant<value_float=#.5>() m# = Mul(e#, k#)",
    "by broadcasting": "z# = ConstantOfShape(full) m# = Sub(z#, row)",
    "transposed": "e# = Expand(row, full) m# = Transpose<perm=[0,1,3,2]>(e#)",
    "tiled, transposed": "e# = Tile(corner, repeats) n# = Neg(e#) m# = Transpose<perm=[0,1,3,2]>(n#)",
    "filled, transposed": "e# = ConstantOfShape(full) m# = Transpose<perm=[0,1,3,2]>(e#)",
}


@pytest.mark.parametrize("target", [TIDY, "onnx", "qnn"], ids=["tidy", "onnx", "qnn"])
@pytest.mark.parametrize("name", SPREAD)
def test_what_repeats_itself_is_not_stored_spread_out(name, target):
    model = layers(SPREAD[name], row=(1, 1, 1, 64), corner=(1, 1, 8, 4), full=FULL, repeats=np.array([1, 4, 8, 16]))
    assert optimise(model, left=0, target=target).ByteSize() < 4 * FULL.prod() / 4
    assert_stable(model, target=target)


def test_zeros_of_either_sign_are_no_repetition():
    model = layers("e# = Expand(row, full) m# = Neg(e#)", 1, row=np.float32([0.0, -0.0] * 32), full=FULL)
    model.graph.node.append(helper.make_node("Div", ["v0", "m0"], ["signs"]))
    model.graph.output.append(helper.make_tensor_value_info("signs", 1, FULL.tolist()))
    assert operators(optimise(model, target=TIDY))["Tile"] == 1


def test_what_each_layer_computes_alike_is_stored_once():
    model = layers("m# = Sub(column, row)", column=(1, 4, 64, 1), row=(1, 1, 1, 64))
    result = optimise(model, target=TIDY)
    assert operators(result)["Sub"] == 0
    assert [tuple(tensor.dims) for tensor in result.graph.initializer] == [tuple(FULL)]
    assert_stable(model, target=TIDY)


def test_a_spread_weight_is_stored_for_the_runtime_to_pack():
    text = "(float[1,256,6,6] x) => (float[1,256,4,4] y) { w = Expand(blur, shape) y = Conv<group=256>(x, w) }"
    assert operators(optimise(parse(text, blur=(3, 3), shape=np.array([256, 1, 3, 3])), target=TIDY)) == {"Conv": 1}


def test_a_target_that_forbids_expand_gets_the_constant():
    model = layers(SPREAD["behind"], row=(1, 1, 1, 64), full=FULL)
    assert set(operators(optimise(model, target=layoutopt.Target.load(TIDY, forbidden=["Expand"])))) == {
        "Add",
        "Softmax",
    }


def test_biases_and_the_models_own_constants_stay_apart():
    body = "b = Neg(c) d = Neg(c) h = Conv(x, w, b) y = Conv(h, v, d)"
    kernel = np.ones((80, 80, 1), np.float32)
    model = parse(f"(float[1,80,4] x) => (float[1,80,4] y) {{ {body} }}", c=(80,), w=kernel, v=kernel)
    assert sorted(tensor.name for tensor in optimise(model, target=TIDY).graph.initializer) == ["b", "d", "v", "w"]
