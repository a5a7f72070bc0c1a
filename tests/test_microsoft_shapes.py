"""The types and shapes behind onnxruntime's own operators are those that onnxruntime returns."""

from itertools import product

import numpy as np
import onnx
import pytest
from kit import optimise, parse, run
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as bindings

from layoutopt import Target
from layoutopt.algebra.sizes import sample
from layoutopt.files import Source
from layoutopt.interface import Interface
from layoutopt.pipeline import Options, read_graph
from layoutopt.rules.microsoft import DOMAIN, RULES
from layoutopt.shapes.microsoft import SHAPES

SCHEMAS = {schema.name: schema for schema in bindings.get_all_operator_schema() if schema.domain == DOMAIN}
TABLE = {*SHAPES, *(name.removeprefix(f"{DOMAIN}.") for name in RULES)}


def ones(dtype):
    return lambda *shape: np.ones(shape, dtype)


f32, f16, u8, i8, i32, i64 = map(ones, (np.float32, np.float16, np.uint8, np.int8, np.int32, np.int64))
U8, I8 = (f32(), u8()), (f32(), i8())  # a scale and a zero point


def call(op_type, *inputs, outputs=1, **attributes):
    return op_type, inputs, outputs, attributes


def pointwise_calls():
    for op_type in ("Gelu", "QuickGelu", "FastGelu"):
        yield call(op_type, f32(2, 3, 4))
    for op_type in ("BiasGelu", "FastGelu"):
        yield call(op_type, f32(2, 3, 4), f32(4))
    for codes in (u8, i8, ones(np.uint16), ones(np.int16)):
        yield call("QuantizeLinear", f32(2, 3), f32(), codes())
        yield call("QuantizeLinear", f32(2, 3), f32(3), codes(3), axis=1)
        yield call("DequantizeLinear", codes(2, 3), f32(), codes())
    yield call("QuantizeLinear", f32(2, 3), f32())
    for codes, pair in ((u8, U8), (i8, I8)):
        for op_type in ("QLinearAdd", "QLinearMul"):
            yield call(op_type, codes(3, 1), *pair, codes(2, 1, 4), *pair, *pair)
        for op_type in ("QLinearLeakyRelu", "QLinearSigmoid"):
            yield call(op_type, codes(2, 3), *pair, *pair)
        yield call("QLinearSoftmax", codes(2, 3, 4), *pair, *pair, opset=13, axis=1)
        yield call("QLinearWhere", ones(bool)(5, 1, 1), codes(3, 1), *pair, codes(4), *pair, *pair)
        yield call("QLinearConcat", *pair, codes(2, 3), *pair, codes(2, 4), *pair, axis=-1)


def product_calls():
    for a, b in product((0, 1), repeat=2):
        left, right = (3, 4)[:: 1 - 2 * a], (4, 5)[:: 1 - 2 * b]
        yield call("FusedGemm", f32(*left), f32(*right), f32(5), transA=a, transB=b, activation="Relu")
        yield call("FusedMatMul", f32(2, 1, *left), f32(6, *right), transA=a, transB=b)
        yield call("QGemm", u8(*left), *U8, i8(*right), *I8, transA=a, transB=b)
        yield call("QGemm", u8(*left), *U8, i8(*right), *I8, i32(5), *U8, transA=a, transB=b)
    yield call("QGemm", i8(3, 4), *I8, i8(4, 5), *I8, None, *I8)
    yield call("FusedMatMul", f32(3, 2, 4), f32(2, 4, 5), transBatchA=1)
    yield call("FusedMatMul", f32(2, 3, 4), f32(4, 2, 5), transBatchB=1)
    for left, right in [((2, 3, 4), (4, 5)), ((4,), (4, 5)), ((3, 4), (4,))]:
        yield call("FusedMatMul", f32(*left), f32(*right))
        yield call("DynamicQuantizeMatMul", f32(*left), i8(*right), f32())
        yield call("MatMulIntegerToFloat", u8(*left), i8(*right), f32(), f32())
    sizes = {"K": 32, "N": 16, "block_size": 16}
    for floats in (f32, f16):
        yield call("MatMulNBits", floats(2, 3, 32), u8(16, 2, 8), floats(32), bits=4, **sizes)
    yield call("MatMulBnb4", f32(2, 3, 32), u8(256), f32(32), quant_type=1, **sizes)
    yield call("MatMulBnb4", f32(2, 3, 16), u8(256), f32(32), quant_type=1, transB=0, **sizes)


def image_calls():
    paddings = [{"pads": [0, 1, 1, 0]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "VALID"}]
    for padding, stride, flag in product(paddings, (1, 2, 3), (0, 1)):
        window = {"kernel_shape": [3, 2], "strides": [stride, stride], **padding}
        yield call("FusedConv", f32(2, 4, 9, 8), f32(6, 4 >> flag, 3, 2), group=1 + flag, activation="Relu", **window)
        for last in (0, 1):
            yield call("QLinearAveragePool", u8(2, 7, 9, 8), *U8, *U8, ceil_mode=flag, channels_last=last, **window)
    for last in (0, 1):
        yield call("QLinearGlobalAveragePool", i8(2, 3, 4, 5), *I8, *I8, channels_last=last)


def attention_calls():
    x, past = f32(2, 3, 8), f32(2, 2, 2, 5, 4)
    yield call("Attention", x, f32(8, 24), f32(24), None, past, outputs=2, num_heads=2)
    yield call("Attention", x, f32(8, 20), f32(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12])
    for weights in (u8, i8):
        yield call("QAttention", u8(2, 3, 6), weights(6, 24), f32(24), f32(), f32(), num_heads=2)
    yield call("QAttention", u8(2, 3, 8), u8(8, 24), f32(24), f32(), f32(), *[None] * 3, past, outputs=2, num_heads=2)
    yield call("MultiHeadAttention", x, f32(2, 5, 8), f32(2, 5, 12), num_heads=2)
    yield call("MultiHeadAttention", x, f32(2, 2, 5, 4), f32(2, 2, 5, 4), num_heads=2)
    yield call("MultiHeadAttention", x, x, x, *[None] * 3, past[0], past[1], outputs=3, num_heads=2)
    yield call("RotaryEmbedding", f32(2, 3, 16), i64(2, 3), f32(9, 4), f32(9, 4))
    yield call("RotaryEmbedding", f32(2, 2, 3, 8), i64(2, 3), f32(9, 4), f32(9, 4))


def grouped_query_calls():
    heads = {"outputs": 3, "num_heads": 4, "kv_num_heads": 2}
    first, later = (np.int32([2]), np.int32(3)), (np.int32([7]), np.int32(8))
    for floats in (f32, f16):
        apart, past = (floats(1, 3, 64), floats(1, 3, 32), floats(1, 3, 32)), floats(1, 2, 5, 16)
        yield call("GroupQueryAttention", *apart, None, None, *first, **heads)
        yield call("GroupQueryAttention", *apart, past, past, *later, **heads)
        yield call("GroupQueryAttention", floats(1, 3, 128), None, None, past, past, *later, **heads)
        for bits, past in ((8, i8(1, 2, 8, 16)), (4, u8(1, 2, 8, 8))):
            scaled = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": bits}
            yield call(
                "GroupQueryAttention", *apart, past, past, *later, *[None] * 5, f32(1), f32(1), **heads, **scaled
            )


def other_calls():
    x = f32(2, 3, 8)
    for skip in (x, f32(3, 8)):
        yield call("SkipLayerNormalization", x, skip, f32(8), f32(8), outputs=4)
        yield call("SkipSimplifiedLayerNormalization", x, skip, f32(8), outputs=4)
    yield call("EmbedLayerNormalization", i32(2, 3), None, f32(9, 8), f32(5, 8), None, f32(8), f32(8), outputs=3)
    for bits in (4, 8):
        yield call("GatherBlockQuantized", u8(5, 32), i64(2, 3), f16(5, 16 // bits), bits=bits, block_size=16)
    nibbles = helper.make_tensor("", onnx.TensorProto.INT4, [5, 4, 32], [1] * 640)
    yield call("GatherBlockQuantized", nibbles, i64(2, 3), f32(5, 4, 2), gather_axis=1, quantize_axis=2, block_size=16)
    gated = {"k": 1, "activation_type": "swiglu", "swiglu_fusion": 1}
    yield call("MoE", x, f32(6, 4), f32(4, 32, 8), None, f32(4, 8, 16), **gated)
    yield call("QMoE", x, f32(6, 4), u8(4, 32, 4), f32(4, 32), None, u8(4, 8, 8), f32(4, 8), **gated)


KINDS = (pointwise_calls, product_calls, image_calls, attention_calls, grouped_query_calls, other_calls)
CALLS = [each for kind in KINDS for each in kind()]
# These have no kernel for a CPU, so the shapes are those that their schemas describe.
GPU_CALLS = [
    (call("BiasAdd", f16(2, 3, 8), f16(8), f16(2, 3, 8)), (2, 3, 8)),
    (call("BiasSoftmax", f16(2, 3, 8), f16(1, 1, 8), is_inner_broadcast=0), (2, 3, 8)),
    (call("BiasSplitGelu", f16(2, 3, 8), f16(8)), (2, 3, 4)),
    (call("GroupNorm", f16(2, 3, 3, 8), f32(8), f32(8), groups=2, activation=0), (2, 3, 3, 8)),
    (call("SkipGroupNorm", f16(2, 3, 3, 8), f32(8), f32(8), f16(2, 8), groups=2, activation=0), (2, 3, 3, 8)),
]


def model_of(op_type, inputs, outputs, attributes, symbolic=False):
    """With its feeds. Tensors of rank 2 or more are inputs, whose first size may be left open."""
    names = [f"in{slot}" if data is not None else "" for slot, data in enumerate(inputs)]
    node = helper.make_node(op_type, names, [f"out{slot}" for slot in range(outputs)], domain=DOMAIN, **attributes)
    graph, feeds = (
        helper.make_graph([node], "call", [], list(map(helper.make_empty_tensor_value_info, node.output))),
        {},
    )
    for name, data in zip(names, inputs, strict=True):
        if isinstance(data, np.ndarray) and data.ndim > 1:
            feeds[name], shape = data, [None if symbolic else len(data), *data.shape[1:]]
            graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(data.dtype), shape))
        elif name:
            graph.initializer.append(data if isinstance(data, onnx.TensorProto) else numpy_helper.from_array(data))
            graph.initializer[-1].name = name
    imports = [helper.make_opsetid("", 21), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def inferred(model, feeds):
    options = Options(Target(), interface=Interface(input_data=feeds))
    return [value for value, _ in read_graph(Source(model), options).main.outputs]


def test_every_operator_of_the_table_is_called():
    assert {each[0] for each in CALLS} | {each[0] for each, _ in GPU_CALLS} == TABLE


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("each", CALLS, ids=[each[0] for each in CALLS])
def test_what_is_inferred_is_what_onnxruntime_returns(each, symbolic):
    op_type, _, _, attributes = each
    if op_type not in SCHEMAS or not attributes.keys() <= SCHEMAS[op_type].attributes.keys():
        pytest.skip("this onnxruntime is older than the call")
    model, feeds = model_of(*each, symbolic)
    values = inferred(model, feeds)
    assert values[0].dtype
    for value, real in zip(values, run(model, feeds), strict=True):
        assert not value.dtype or value.dtype == helper.np_dtype_to_tensor_dtype(real.dtype)
        if value.shape is not None:
            assert len(value.shape) == real.ndim
            claims = [(a, b) for a, b in zip(value.shape, real.shape, strict=True) if isinstance(a, int)]
            assert all(a == b for a, b in claims), (value.shape, real.shape)
    assert values[0].shape is None or sample(values[0].shape[0]) == len(run(model, feeds)[0])


@pytest.mark.parametrize(("each", "shape"), GPU_CALLS, ids=[each[0] for each, _ in GPU_CALLS])
def test_operators_for_a_gpu_follow_their_schemas(each, shape):
    (value,), schema = inferred(*model_of(*each)), SCHEMAS[each[0]]
    assert schema.outputs[0].typeStr == schema.inputs[0].typeStr
    assert (value.dtype, value.shape) == (onnx.TensorProto.FLOAT16, shape)


def test_a_cast_behind_quantised_attention_is_not_idle():
    body = "a = com.microsoft.QAttention<num_heads=2>(x, w, bias, scale, scale) c = Cast<to=2>(a) y = Add(c, x)"
    constants = {"w": u8(8, 24), "bias": f32(24), "scale": f32()}
    optimise(parse(f"(uint8[1,3,8] x) => (uint8[1,3,8] y) {{ {body} }}", domains=[DOMAIN], **constants), target="qnn")
