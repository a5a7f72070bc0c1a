"""Nothing is assumed that a run can break: not equal names, not sizes above 0, not what ONNX's inference says."""

import numpy as np
import onnx
import pytest
from kit import TARGETS, assert_same, operators, optimise, parse, run

import layoutopt

HEADS = "r = Reshape(t, heads)  y = Transpose<perm=[2,3,0,1]>(r)"
CONSTANTS = {"heads": [0, 0, 2, 3], "pair": [2, 3], "rest": [-1, 2, 3], "zero": [0], "one": [1]}
# Each has its inputs, its body, and the shapes to run at.
TRAPS = {
    "a namesake is broadcast": (
        "float[6,N,T] a, float[6,N,T] b",
        f"s = Add(a, b)  t = Transpose<perm=[1,2,0]>(s)  {HEADS}",
        [((6, 3, 4), (6, 3, 4)), ((6, 1, 4), (6, 3, 4)), ((6, 3, 4), (6, 3, 1))],
    ),
    "a namesake differs": (
        "float[s0,s1] a, float[6,s0,s1] b",
        f"u = ReduceSum(a)  s = Add(b, u)  t = Transpose<perm=[1,2,0]>(s)  {HEADS}",
        [((3, 4), (6, 4, 3)), ((3, 4), (6, 5, 2))],
    ),
    "an axis is empty": (
        "float[6,N,T] a",
        f"t = Transpose<perm=[1,2,0]>(a)  {HEADS}",
        [((6, 3, 4),), ((6, 0, 4),), ((6, 3, 0),), ((6, 1, 1),)],
    ),
    "a computed 0 copies by position": (
        "float[6,N,T] a, float[A,B] b",
        "t = Transpose<perm=[1,2,0]>(a)  n = Shape(b)  target = Concat<axis=0>(n, pair)  "
        + HEADS.replace("heads", "target"),
        [((6, 3, 4), (3, 4)), ((6, 3, 4), (0, 4)), ((6, 3, 4), (3, 0))],
    ),
    "an empty batch meets -1": (
        "float[6,T,N] a, float[N] b",
        "t = Transpose<perm=[1,2,0]>(a)  n = Shape(b)  target = Concat<axis=0>(n, rest)  "
        + HEADS.replace("heads", "target"),
        [((6, 4, 3), (3,)), ((6, 4, 0), (0,))],
    ),
    "an empty cache has another batch": (
        "float[B,P,2,3] a, float[B,T,2,3] b",
        "c = Concat<axis=1>(a, b)  t = Transpose<perm=[3,0,1,2]>(c)  n = Shape(t)  e = ConstantOfShape(n)"
        "  s = Add(t, e)  y = Transpose<perm=[1,2,3,0]>(s)",
        [((2, 3, 2, 3), (2, 1, 2, 3)), ((2, 0, 2, 3), (2, 1, 2, 3)), ((1, 0, 2, 3), (2, 1, 2, 3))],
    ),
    "repeated heads are merged at another input's length": (
        "float[B,2,1,T,4] a, float[B,2,3,T,4] b",
        "n = Shape(b)  e = Expand(a, n)  first = Gather(n, zero)  length = Gather(n, three)"
        "  target = Concat<axis=0>(first, six, length, four)  r = Reshape(e, target)  y = Transpose<perm=[0,1,3,2]>(r)",
        [((2, 2, 1, 5, 4), (2, 2, 3, 5, 4)), ((1, 2, 1, 1, 4), (2, 2, 3, 5, 4)), ((0, 2, 1, 5, 4), (0, 2, 3, 1, 4))],
    ),
}


@pytest.mark.parametrize("opset", [9, 13, 18])
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("trap", TRAPS)
def test_a_result_is_right_at_every_size_at_which_the_original_runs(trap, target, opset):
    inputs, body, trials = TRAPS[trap]
    model = parse(f"({inputs}) => (float[?,?,?,?] y) {{ {body} }}", opset, three=[3], four=[4], six=[6], **CONSTANTS)
    result, rng = layoutopt.optimize(model, target=target, verify=False).model, np.random.default_rng(0)
    for shapes in trials:
        feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in zip("ab", shapes, strict=False)}
        assert_same(run(result, feeds), run(model, feeds))


@pytest.mark.parametrize("target", TARGETS)
def test_a_cubic_resize_keeps_its_layout(target):
    text = """(float[1,2,3,6] x) => (float[1,2,3,12] y) { t = Transpose<perm=[0,2,3,1]>(x)
        r = Resize<mode="cubic">(t, , scales)  y = Transpose<perm=[0,3,1,2]>(r) }"""
    optimise(parse(text, scales=np.float32([1, 1.25, 2, 1])), left=2, target=target)


def test_unsorted_axes_of_an_old_squeeze():
    text = """(float[1,3,1,4] x) => (float[?,?] y) { t = Transpose<perm=[0,3,2,1]>(x)
        s = Squeeze<axes=[2,0]>(t)  y = Transpose<perm=[1,0]>(s) }"""
    optimise(parse(text, opset=10, ir=5), left=0)


def test_ir_3_takes_a_new_integer_constant():
    text = "(float[2,1,3] x) => (float[1,2,3] y) { t = Transpose<perm=[1,0,2]>(x)  y = Relu(t) }"
    assert operators(optimise(parse(text, opset=8, ir=3), left=0))["Reshape"] == 1


def test_a_pool_with_ceil_mode_inside_a_function_has_the_sizes_of_a_run():
    text = """(float[1,4,5,5] x) => (float[1,2,2,?,?] y) { p = local.Pool(x)  t = Transpose<perm=[0,2,3,1]>(p)
        r = Reshape(t, groups)  y = Transpose<perm=[0,3,4,1,2]>(r) }
        <domain: "local", opset_import: ["" : 18]>
        Pool (a) => (b) { b = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(a) }"""
    optimise(parse(text, domains=["local"], groups=[0, 0, 0, 2, 2]), left=0)


def test_no_annotation_names_a_tensor_that_is_gone():
    text = """(float[2,3,4] x) => (float[2,3,4] y) { t = Transpose<perm=[0,2,1]>(x)  r = Relu(t)
        y = Transpose<perm=[0,2,1]>(r) }"""
    model = parse(text, scale=np.float32(0.1))
    for name in "ry":
        note = model.graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.append(onnx.StringStringEntryProto(key="SCALE_TENSOR", value="scale"))
    graph = optimise(model, left=0).graph
    assert [note.tensor_name for note in graph.quantization_annotation] == ["y"]
    assert [tensor.name for tensor in graph.initializer] == ["scale"]


@pytest.mark.parametrize("target", ["nhwc", "qnn"])
def test_an_instance_normalisation_of_an_input_still_takes_an_image_without_pixels(target):
    text = "(float[N,4,H,2] x) => (float[N,H,2,4] y) { n = InstanceNormalization(x, w, w)  y = Transpose<perm=[0,2,3,1]>(n) }"
    result = layoutopt.optimize(parse(text, w=(4,)), target=target)
    assert result.report.verified and result.report.verification.edge_trials
    assert result.model.graph.node[0].input[0] == "x"
