"""Operators between Transposes that have a form in the other layout."""

import numpy as np
import pytest
from kit import node_of, operators, optimise, parse, with_forms
from onnx import TensorProto, helper

PADS = "pads=[1,1,1,1]"


@pytest.mark.parametrize("batch", [2, "N"])
@pytest.mark.parametrize(
    ("call", "opset", "form"),
    [
        ("Conv(t, pointwise, c)", 18, "conv_as_matmul"),
        ("BatchNormalization(t, c, c, c, c)", 18, "batch_norm_as_affine"),
        ("InstanceNormalization(t, c, c)", 18, "spelled_out_group_norm"),
        ("GroupNormalization<num_groups=2>(t, c, c)", 21, "spelled_out_group_norm"),
        ("GlobalAveragePool(t)", 13, "pool_as_reduction"),
        ("GlobalMaxPool(t)", 18, "pool_as_reduction"),
        ("AveragePool<kernel_shape=[3,5]>(t)", 18, "pool_as_reduction"),
        ("Softmax<axis=3>(t)", 11, "old_softmax"),
        ("LogSoftmax<axis=2>(t)", 11, "old_softmax"),
    ],
)
def test_a_wrapped_operator_loses_its_transposes(call, opset, form, batch):
    text = f"""(float[{batch},3,5,4] x) => (float[{batch},?,?,4] y) {{
        t = Transpose<perm=[0,3,1,2]>(x)  z = {call}  y = Transpose<perm=[0,2,3,1]>(z) }}"""
    model = parse(text, opset, pointwise=(4, 4, 1, 1), c=np.float32([1, 2, 3, 4]))
    assert with_forms(model, "nchw", left=0)[1][form] == 1


@pytest.mark.parametrize(
    "call",
    [
        "Conv<pads=[1,0,2,1], strides=[2,1]>(t, w)",
        "ConvTranspose<strides=[1,2]>(t, w)",
        "MaxPool<kernel_shape=[2,3]>(t)",
    ],
)
def test_swapped_spatial_axes_go_into_the_window(call):
    text = f"""(float[2,4,6,7] x) => (float[2,4,?,?] y) {{
        t = Transpose<perm=[0,1,3,2]>(x)  z = {call}  y = Transpose<perm=[0,1,3,2]>(z) }}"""
    with_forms(parse(text, w=(4, 4, 3, 2)), "nchw", left=0)


def test_pytorchs_group_norm_runs_on_channels_last_data():
    text = f"""(float[1,4,5,6] x) => (float[1,4,5,6] y) {{ a = Transpose<perm=[0,3,1,2]>(x)  c = Conv<{PADS}>(a, w)
        g = Reshape(c, groups)  n = InstanceNormalization(g, ones, zeros)  r = Reshape(n, image)  s = Mul(r, gain)
        d = Conv<{PADS}>(s, w)  y = Transpose<perm=[0,2,3,1]>(d) }}"""
    constants = {"ones": np.ones(2, np.float32), "zeros": np.zeros(2, np.float32), "gain": (6, 1, 1)}
    with_forms(parse(text, w=(6, 6, 3, 3), groups=[0, 2, -1], image=[1, 6, 4, 5], **constants), "nhwc", left=0)


@pytest.mark.parametrize(
    ("cut", "perm", "joined", "kernel"),
    [([2, 2, 3, 4, 6], [0, 2, 1, 3, 4], [2, 6, 4, 6], 6), ([2, 6, 2, 2, 3, 2], [0, 5, 3, 1, 2, 4], [2, 24, 2, 3], 24)],
    ids=["channel shuffle", "Focus stem"],
)
def test_a_rearrangement_goes_into_the_conv_behind_it(cut, perm, joined, kernel):
    text = f"""(float[2,6,4,6] x) => (float[2,5,?,?] y) {{ r = Reshape(x, cut)  t = Transpose<perm={perm}>(r)
        j = Reshape(t, joined)  y = Conv<{PADS}>(j, w) }}"""
    assert operators(with_forms(parse(text, cut=cut, joined=joined, w=(5, kernel, 3, 3)), "nchw")[0]) == {"Conv": 1}


def test_patches_for_a_dense_layer_are_a_strided_conv():
    text = """(float[2,3,8,12] x) => (float[2,6,5] y) { r = Reshape(x, cut)  t = Transpose<perm=[0,2,4,3,5,1]>(r)
        p = Reshape(t, patches)  y = MatMul(p, w) }"""
    result, _ = with_forms(parse(text, cut=[2, 3, 2, 4, 3, 4], patches=[2, 6, 48], w=(48, 5)), "nchw", left=1)
    assert operators(result)["Conv"] == 1


@pytest.mark.parametrize("length", [5, "T"])
def test_attention_and_rotary_embedding_take_merged_heads(length):
    text = f"""(float[2,{length},16] q, float[2,{length},8] k, float[2,{length},2] angles) => (float[2,{length},16] y) {{
        rq = Reshape(q, four)  tq = Transpose<perm=[0,2,1,3]>(rq)  turned = RotaryEmbedding(tq, angles, angles)
        rk = Reshape(k, two)  tk = Transpose<perm=[0,2,1,3]>(rk)  o = Attention<is_causal=1>(turned, tk, tk)
        t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, merged) }}"""
    optimise(parse(text, opset=23, four=[0, 0, 4, 4], two=[0, 0, 2, 4], merged=[0, 0, 16]), left=0)


def test_a_sequence_of_pieces_lets_a_layout_through():
    text = """(float[2,3,4] x) => (float[2,3,2] y) { t = Transpose<perm=[0,2,1]>(x)  s = SplitToSequence<axis=1>(t, two)
        a = SequenceAt(s, first)  b = SequenceAt(s, last)  m = Mul(a, b)  y = Transpose<perm=[0,2,1]>(m) }"""
    with_forms(parse(text, two=np.int64(2), first=np.int64(0), last=np.int64(-1)), "onnx", left=0)


STEP = f"t = Transpose<perm=[0,3,1,2]>(state)  c = Conv<{PADS}>(t, w)  u = Transpose<perm=[0,2,3,1]>(c)"


@pytest.mark.parametrize(
    "loop",
    [
        f"""Loop(trips, , x) <body = step (int64 i, bool on, float[1,4,5,2] state) => (bool more, float[1,4,5,2] next) {{
            more = Identity(on)  {STEP}  next = Tanh(u) }}>""",
        f"""Scan(x, gains) <num_scan_inputs = 1, body = step (float[1,4,5,2] state, float gain) => (float[1,4,5,2] next) {{
            {STEP}  next = Mul(u, gain) }}>""",
    ],
    ids=["Loop", "Scan"],
)
def test_a_state_is_turned_once_at_each_end(loop):
    model = parse(
        f"(float[1,4,5,2] x) => (float[1,4,5,2] y) {{ y = {loop} }}", w=(2, 2, 3, 3), trips=np.int64(4), gains=(4,)
    )
    assert [node.op_type for node in optimise(model, left=2).graph.node][::2] == ["Transpose", "Transpose"]


def test_a_quantised_product_reads_its_weight_in_any_order():
    text = """(uint8[2,3,4] x) => (int32[2,5] y) { t = Transpose<perm=[0,2,1]>(x)  f = Flatten(t)  y = MatMulInteger(f, w) }"""
    optimise(parse(text, w=np.arange(60, dtype=np.uint8).reshape(12, 5)), left=0)


def test_int4_weights_behind_a_transpose_stay_int4():
    model = parse(
        "(float[2,4] x) => (float[2,3] y) { d = DequantizeLinear<axis=0>(w, s)  t = Transpose(d)  y = MatMul(x, t) }",
        opset=21,
        s=np.float32([0.1, 0.2, 0.3]),
    )
    model.graph.initializer.append(helper.make_tensor("w", TensorProto.INT4, [3, 4], range(-6, 6)))
    result = optimise(model, left=0)
    codes = node_of(result, "DequantizeLinear").input[0]
    assert [tensor.data_type for tensor in result.graph.initializer if tensor.name == codes] == [TensorProto.INT4]


def test_attention_across_channels_leaves_no_more_than_it_must():
    text = f"""(float[1,8,16,16] x) => (float[1,8,16,16] y) {{ c = Conv<{PADS}>(x, w)  q, k, v = Split<axis=1, num_outputs=3>(c)
        rq = Reshape(q, heads)  nq = ReduceL2(rq, last)  cq = Max(nq, eps)  eq = Expand(cq, heads)  uq = Div(rq, eq)
        rk = Reshape(k, heads)  nk = ReduceL2(rk, last)  ck = Max(nk, eps)  ek = Expand(ck, heads)  uk = Div(rk, ek)
        t = Transpose<perm=[0,1,3,2]>(uk)  s = MatMul(uq, t)  m = Mul(s, heat)  p = Softmax(m)
        rv = Reshape(v, heads)  o = MatMul(p, rv)  y = Reshape(o, image) }}"""
    constants = {"heads": [1, 2, 4, 256], "image": [1, 8, 16, 16], "last": [-1], "eps": np.float32(1e-12)}
    optimise(parse(text, w=(24, 8, 3, 3), heat=(2, 1, 1), **constants), left=1)
