"""QDQ models: weights stay integer, and onnxruntime fuses as much as before."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from kit import (
    SAMPLES,
    TARGETS,
    assert_stable,
    attribute,
    draw_feeds,
    operators,
    optimise,
    parse,
    run,
    session,
    with_forms,
)

import layoutopt

TO_LAST, TO_FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"
STEP = {"s": np.float32(0.05), "p": np.uint8(128)}


def codes(*shape):
    return np.random.default_rng(0).integers(-20, 20, shape).astype(np.int8)


def quantised(signature, *steps, opset=18, **constants):
    """A chain in which each step, written with `#` for its operand, is followed by QuantizeLinear and back."""
    lines = ["r0 = Identity(x)"]
    for index, step in enumerate([*steps, "Identity(#)"]):
        *setup, call = step.split(";")
        lines += [f"q{index} = QuantizeLinear(r{index}, s, p) d{index} = DequantizeLinear(q{index}, s, p)", *setup]
        lines.append(f"{'y' if index == len(steps) else f'r{index + 1}'} = {call.replace('#', f'd{index}')}")
    return parse(f"{signature} {{ {' '.join(lines)} }}", opset, **STEP, **constants)


def fused_kernels(model, folder):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    options.optimized_model_filepath = str(folder / "fused.onnx")
    session(model, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, options)
    found = operators(onnx.load(folder / "fused.onnx"))
    return sum(
        count for name, count in found.items() if name.startswith(("QLinear", "QGemm", "MatMulInteger", "MatMulNBits"))
    )


def block(shape="1,4,6,6"):
    conv = "k = DequantizeLinear<axis=0>(kernel, scales);Conv(#, k)"
    linear = "m = DequantizeLinear<axis=1>(matrix, scales);MatMul(#, m)"
    shift = "b = DequantizeLinear(bias, s, p);Add(#, b)"
    scales = np.float32([0.01, 0.02, 0.03, 0.04])
    constants = {
        "kernel": codes(4, 4, 1, 1),
        "matrix": codes(4, 4),
        "scales": scales,
        "bias": np.uint8([120, 125, 130, 140]),
    }
    steps = [conv, f"{TO_LAST}(#)", linear, shift, "Sigmoid(#)", f"{TO_FIRST}(#)", "Conv(#, k)"]
    return quantised(f"(float[{shape}] x) => (float[{shape}] y)", *steps, **constants)


MODELS = {"block": block, "dynamic": lambda: block("N,4,H,W"), "sample": lambda: onnx.load(SAMPLES / "quantised.onnx")}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_no_fused_kernel_is_lost_and_no_weight_becomes_float(name, target, tmp_path):
    model = MODELS[name]()
    result = optimise(model, tolerance=0.06, target=target)
    assert fused_kernels(result, tmp_path) >= fused_kernels(model, tmp_path) > 0
    floats = [[t for t in m.graph.initializer if t.data_type == 1 and len(t.dims) > 1] for m in (model, result)]
    assert len(floats[1]) <= len(floats[0])
    assert_stable(model, target=target)


def test_a_quantised_matmul_becomes_a_conv_with_its_scales_on_the_new_axis():
    result = optimise(block(), left=0, tolerance=0.06, target="nchw")
    assert operators(result)["Conv"] == 3
    assert {attribute(node, "axis") for node in result.graph.node if "scales" in node.input} == {0}


def test_a_remaining_transpose_has_its_own_pair_and_is_priced_as_integers():
    model = parse(
        f"""(float[1,6,6,4] x) => (float[1,4,6,6] y) {{
        t = {TO_FIRST}(x) q = QuantizeLinear(t, s, p) d = DequantizeLinear(q, s, p) y = Conv(d, w) }}""",
        w=(4, 4, 1, 1),
        **STEP,
    )
    kinds = [node.op_type[:2] for node in optimise(model, left=1).graph.node]
    assert kinds == ["Qu", "De", "Tr", "Qu", "De", "Co"]
    assert layoutopt.optimize(model, verify=False).report.after.bytes == 6 * 6 * 4


def test_a_transpose_between_different_scales_still_requantises():
    body = f"d = DequantizeLinear(x, s, p) t = {TO_LAST}(d) q = QuantizeLinear(t, other, p) y = {TO_FIRST}(q)"
    model = parse(f"(uint8[2,3,4,5] x) => (uint8[2,3,4,5] y) {{ {body} }}", other=np.float32(0.2), **STEP)
    assert operators(optimise(model, left=0)) == {"DequantizeLinear": 1, "QuantizeLinear": 1}


def test_scales_follow_the_columns_of_a_weight_that_absorbs_a_transpose():
    body = "w = DequantizeLinear<axis=1>(matrix, scales) m = MatMul(x, w) r = Reshape(m, shape) y = Transpose<perm=[0,2,1]>(r)"
    constants = {"matrix": codes(4, 6), "scales": np.arange(1, 7, dtype=np.float32), "shape": np.array([5, 2, 3])}
    optimise(parse(f"(float[5,4] x) => (float[5,3,2] y) {{ {body} }}", **constants), left=0)


def test_a_blocked_weight_takes_the_layout_with_its_scales():
    body = (
        f"w = DequantizeLinear<axis=1, block_size=2>(matrix, scales) t = {TO_LAST}(x) m = Mul(t, w) y = {TO_FIRST}(m)"
    )
    model = parse(f"(float[2,4,3,5] x) => (float[2,4,3,5] y) {{ {body} }}", opset=21, matrix=codes(5, 4), scales=(5, 2))
    result = optimise(model, left=0)
    assert {tensor.data_type for tensor in result.graph.initializer if tensor.name.startswith("matrix")} == {
        onnx.TensorProto.INT8
    }


def in_16_bits(model):
    """As onnxruntime's quantiser writes it for QNN."""
    model.opset_import.add(domain="com.microsoft", version=1)
    for node in model.graph.node:
        node.domain = "com.microsoft" if node.op_type.endswith("uantizeLinear") else ""
    for tensor in model.graph.initializer:
        if tensor.name in ("p", "bias"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype("u2"), tensor.name))
    return model


@pytest.mark.parametrize("target", ["onnx", "nchw", "qnn"])
def test_onnxruntimes_own_quantisers_keep_their_groups(target):
    model = in_16_bits(block())
    nodes = optimise(model, tolerance=0.06, target=target).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    readers = {name: node.op_type for node in nodes for name in node.input}
    for node in nodes:
        if node.op_type in ("Conv", "MatMul", "Transpose"):
            assert (makers[node.input[0]], readers[node.output[0]]) == ("DequantizeLinear", "QuantizeLinear")
    assert {node.domain for node in nodes if node.op_type.endswith("uantizeLinear")} == {"com.microsoft"}
    assert_stable(model, target=target)


@pytest.mark.parametrize("widen", [lambda model: model, in_16_bits], ids=["8 bits", "16 bits"])
def test_under_qnn_reshapes_merge_and_an_activation_joins_its_conv_with_the_same_values(widen):
    steps = ["Conv(#, w)", "Reshape(#, flat)", "Transpose<perm=[0,2,1]>(#)", "Tanh(#)", "Reshape(#, rows)"]
    model = quantised("(float[1,4,3,5] x) => (float[15,4] y)", *steps, w=(4, 4, 1, 1), flat=[1, 4, 15], rows=[15, 4])
    # The activation's result has a scale of its own.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.01), "fine"))
    for node in model.graph.node:
        if node.output[0] in ("q4", "d4", "q5", "d5"):
            node.input[1] = "fine"
    result, forms = with_forms(widen(model), "qnn")
    kinds = [node.op_type for node in result.graph.node if node.op_type in ("Conv", "Tanh", "Reshape")]
    assert (kinds, forms["activation_beside_conv"]) == (["Conv", "Tanh", "Reshape"], 1)
    feeds = draw_feeds(model)
    np.testing.assert_array_equal(run(result, feeds), run(model, feeds))


@pytest.mark.parametrize("widen", [lambda model: model, in_16_bits], ids=["8 bits", "16 bits"])
@pytest.mark.parametrize("target", ["qnn", layoutopt.Target.load("nchw", max_rank=4)])
def test_quantised_windows_are_lowered_and_each_step_has_its_quantisers(widen, target):
    steps = ["Reshape(#, cut)", "Transpose<perm=[0,1,3,2,4,5]>(#)", "Reshape(#, windows)", "Softmax(#)"]
    model = widen(
        quantised("(float[1,4,6,5] x) => (float[6,4,5] y)", *steps, cut=[1, 2, 2, 3, 2, 5], windows=[6, 4, 5])
    )
    result = with_forms(model, target)[0]
    assert max(tensor.dims[0] for tensor in result.graph.initializer if tensor.data_type == tensor.INT64) == 4
    kinds = "".join(node.op_type[0] for node in result.graph.node if node.op_type != "Identity")
    assert kinds == "QDRQDTQDRQDSQD"


@pytest.mark.parametrize(
    "inputs, body, constants",
    [
        ("uint8[3,4,4] x, float[K] s", "t = Transpose<perm=[0,2,1]>(x) d = DequantizeLinear(t, s)", {}),
        (
            "float[3,4,4] x, float[K] s",
            "t = Transpose<perm=[0,2,1]>(x) q = QuantizeLinear(t, s) d = Cast<to=1>(q)",
            {},
        ),
        (
            "float[3,4,4] x",
            "t = Transpose<perm=[0,2,1]>(x) v = DequantizeLinear(w, s) d = Add(t, v)",
            {"w": np.arange(48, dtype=np.uint8).reshape(3, 4, 4), "s": np.float32([1, 2, 3, 4])},
        ),
    ],
)
def test_a_quantiser_of_opset_10_is_given_no_axis(inputs, body, constants):
    text = f"({inputs}) => (float[3,4,4] y) {{ {body} y = Transpose<perm=[0,2,1]>(d) }}"
    model = parse(text, opset=10, ir=5, **constants)
    x = np.arange(48).reshape(3, 4, 4).astype(np.uint8 if inputs.startswith("uint8") else np.float32)
    optimise(model, feeds={"x": x} if constants else {"x": x, "s": np.float32([0.5])}, target="nchw")


def test_a_quantised_softmax_keeps_the_last_axis_on_qualcomms_chip():
    turn = "Transpose<perm=[0,2,1]>(#)"
    optimise(quantised("(float[2,64,32] x) => (float[2,64,32] y)", turn, "Softmax(#)", turn), left=2, target="qnn")
