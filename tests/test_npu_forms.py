"""The forms that an NPU runs faster, however an exporter spells what they match."""

import numpy as np
import pytest
from kit import highest_rank, operators, optimise, parse, with_forms

import layoutopt
from layoutopt import Target

HALF = np.float32(0.5)
GAINS = {"gains": np.float32([2, -2.1, 1.9, 2]), "uneven": np.float32([2, 0.01, 1, 0.1])}


def attention(scale="q = Identity(q0)  s = Mul(scores, half)", extra="", batch=2, **constants):
    text = f"""(float[{batch},5,12] x) => (float[{batch},5,12] y) {{
        pq = MatMul(x, wq)  bq = Add(bias, pq)  rq = Reshape(bq, heads)  q0 = Transpose<perm=[0,2,1,3]>(rq)
        pk = MatMul(x, wk)  rk = Reshape(pk, heads)  k = Transpose<perm=[0,2,3,1]>(rk)
        pv = MatMul(x, wv)  rv = Reshape(pv, heads)  v = Transpose<perm=[0,2,1,3]>(rv)
        {scale.partition("  ")[0]}  scores = MatMul(q, k)  {scale.partition("  ")[2]}  {extra or "m = Identity(s)"}
        p = Softmax(m)  o = MatMul(p, v)  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, merged) }}"""
    weights = {f"w{name}": (12, 12) for name in "qkv"}
    return parse(text, **weights, bias=(12,), heads=[0, 0, 3, 4], merged=[0, 0, 12], half=HALF, **constants)


@pytest.mark.parametrize("batch", [1, 2, "N"])
@pytest.mark.parametrize(
    "scale",
    [
        "q = Identity(q0)  s = Mul(scores, half)",
        "q = Identity(q0)  s = Div(scores, eight)",
        "q = Mul(half, q0)  s = Identity(scores)",
        "q = Div(q0, half)  s = Identity(scores)",
    ],
)
def test_a_scale_in_attention_goes_into_a_projection(scale, batch):
    result, forms = with_forms(attention(scale, batch=batch, eight=np.float32(8)), "qnn")
    assert forms["scale_into_weights"] == 1 and not {"Mul", "Div"} & operators(result).keys()


@pytest.mark.parametrize(
    ("body", "folds"),
    [
        ("m = MatMul(x, w)  y = Mul(m, gains)", True),
        ("m = MatMul(x, w)  y = Mul(m, uneven)", False),  # one scale could no longer quantise all columns
        ("m = MatMul(x, w)  y = Div(gains, m)", False),
        ("m = MatMul(x, w)  s = Mul(m, gains)  y = Add(s, m)", False),
        ("m = MatMul(x, w)  y = Mul(m, per_row)", False),
        ("m = MatMul(x, w)  n = MatMul(m, w)  y = Mul(n, gains)", False),
    ],
)
def test_a_layer_scale_is_folded_only_where_nothing_else_sees_it(body, folds):
    model = parse(f"(float[3,4] x) => (float[3,4] y) {{ {body} }}", w=(4, 4), per_row=(3, 1), **GAINS)
    assert with_forms(model, "qnn")[1]["scale_into_weights"] == folds


@pytest.mark.parametrize(("scale", "folds"), [(0.5, True), (1000, False), (1e-7, False)])
def test_a_float16_weight_stays_in_range(scale, folds):
    text = "(float16[3,4] x) => (float16[3,4] y) { small = Mul(x, tiny)  m = MatMul(small, w)  y = Mul(m, scale) }"
    model = parse(text, w=np.full((4, 4), 100, np.float16), scale=np.float16(scale), tiny=np.float16(0.01))
    assert with_forms(model, "qnn", tolerance=1e-2)[1]["scale_into_weights"] == folds


@pytest.mark.parametrize(
    ("extra", "constants"),
    [("", {}), ("m = Add(s, mask)", {"mask": (1, 1, 5, 5)}), ("m = Add(mask, s)", {"mask": (3, 5, 5)})],
)
@pytest.mark.parametrize("batch", [1, "N"])
def test_attention_runs_per_head(extra, constants, batch):
    result, _ = with_forms(attention(extra=extra, batch=batch, **constants), "nchw", "attention_per_head")
    assert operators(result)["Softmax"] == 3


def test_grouped_queries_share_their_keys():
    text = """(float[1,4,5,3] q, float[1,2,5,3] k, float[1,2,5,3] v) => (float[1,4,5,3] y) {
        uk = Unsqueeze(k, two)  ek = Expand(uk, wide)  rk = Reshape(ek, all)  t = Transpose<perm=[0,1,3,2]>(rk)
        uv = Unsqueeze(v, two)  ev = Expand(uv, wide)  rv = Reshape(ev, all)
        s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, rv) }"""
    model = parse(text, two=[2], wide=[1, 2, 2, 5, 3], all=[1, 4, 5, 3])
    found = operators(with_forms(model, "qnn")[0])
    assert (found["Softmax"], found["Expand"]) == (1, 0)


@pytest.mark.parametrize(
    "cut",
    [
        "a, b, c = Split<axis=-1, num_outputs=3>(p)",
        "r = Reshape(p, thirds)  t = Transpose<perm=[2,0,1,3]>(r)  a = Gather(t, i0)  b = Gather(t, i1)  c = Gather(t, i2)",
    ],
)
def test_a_projection_that_is_only_sliced_becomes_one_per_slice(cut):
    text = f"(float[2,5,4] x) => (float[2,5,4] y) {{ m = MatMul(x, w)  p = Add(m, bias)  {cut}  s = Mul(a, b)  y = Sub(s, c) }}"
    model = parse(text, w=(4, 12), bias=(12,), thirds=[2, 5, 3, 4], **{f"i{n}": np.int64(n) for n in range(3)})
    found = operators(with_forms(model, "qnn", left=0)[0])
    assert found["Gemm"] == 3 and found.keys() == {"Gemm", "Reshape", "Mul", "Sub"}


TOKENS = """(float[1,12,4] x) => (float[1,12,4] y) { m = MatMul(x, w)  t = Transpose<perm=[0,2,1]>(m)  g = Reshape(t, grid)
    c = Conv<group=4, pads=[1,1,1,1]>(g, kernel)  r = Reshape(c, line)  u = Transpose<perm=[0,2,1]>(r)
    h = Mul(u, half)  e = Tanh(h)  a = Mul(e, u)  y = MatMul(a, v) }"""


def tokens():
    return parse(TOKENS, w=(4, 4), v=(4, 4), kernel=(4, 1, 3, 3), grid=[1, 4, 3, 4], line=[1, 4, 12], half=HALF)


def test_an_activation_stands_beside_its_conv():
    order = [node.op_type for node in with_forms(tokens(), "qnn")[0].graph.node]
    assert order[order.index("Conv") :][:4] == ["Conv", "Mul", "Tanh", "Mul"]


def test_many_tokens_stay_a_grid():
    shapes = {"grid": [1, 32, 32, 32], "line": [1, 32, 1024]}
    model = parse(
        TOKENS.replace("1,12,4", "1,1024,32").replace("group=4", "group=32"),
        w=(32, 32),
        v=(32, 32),
        kernel=(32, 1, 3, 3),
        half=HALF,
        **shapes,
    )
    target = Target.load("qnn", forms={"wider_groups": False})
    assert [node.op_type for node in with_forms(model, target)[0].graph.node][:4] == [
        "Reshape",
        "MatMul",
        "Transpose",
        "Conv",
    ]


SPELLINGS = {
    "PyTorch": "m = MEAN(x)  d = Sub(x, m)  q = Pow(d, two)  v = MEAN(q)  e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)"
    "  g = Mul(n, gain)  y = Add(g, shift)",
    "Keras": "m = MEAN(x)  d = Sub(x, m)  q = Mul(d, d)  v = MEAN(q)  e = Add(eps, v)  s = Sqrt(e)  r = Reciprocal(s)"
    "  f = Mul(r, gain)  a = Mul(x, f)  b = Mul(m, f)  c = Sub(shift, b)  y = Add(a, c)",
    "Flax": "m = MEAN(x)  q = Mul(x, x)  mq = MEAN(q)  mm = Mul(m, m)  w = Sub(mq, mm)  v = Relu(w)  e = Add(v, eps)"
    "  r = Pow(e, root)  f = Mul(gain, r)  d = Sub(x, m)  g = Mul(d, f)  y = Add(shift, g)",
}


def norm(spelling, shape, axes, affine, opset=17):
    body = SPELLINGS[spelling].replace("MEAN", f"ReduceMean<axes={axes}>")
    numbers = {"two": np.float32(2), "eps": np.float32(1e-3), "root": -HALF}
    return parse(f"(float[{shape}] x) => (float[{shape}] y) {{ {body} }}", opset, gain=affine, shift=affine, **numbers)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelled_out_layer_norm_becomes_one_operator(spelling):
    last, middle = norm(spelling, "N,5,8", [-1], (8,)), norm(spelling, "2,8,5", [1], (8, 1))
    assert operators(with_forms(last, "onnx")[0]) == {"LayerNormalization": 1}
    assert operators(with_forms(middle, "qnn")[0]) == {"LayerNormalization": 1, "Transpose": 2}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_before_opset_17_a_layer_norm_is_spelled_once_on_the_last_axis(spelling):
    target = Target.load("qnn", max_opset=16)
    result, forms = with_forms(norm(spelling, "2,8,5", [1], (8, 1), opset=13), target, left=2)
    assert forms["layer_norm_anywhere"] == operators(result)["Pow"] == 1


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelled_out_group_norm_becomes_instance_normalization(spelling):
    result, _ = with_forms(norm(spelling, "2,4,5,3,2", [1, 2, 4], (3, 2)), "qnn")
    assert operators(result)["InstanceNormalization"] == 1 and not operators(result)["ReduceMean"]


def test_what_only_resembles_a_norm_stays():
    model = norm("PyTorch", "2,5,8", [-1], (8,))
    model.graph.node[3].attribute[0].ints[:] = [1]
    assert not with_forms(model, "qnn")[1]["layer_norm_anywhere"]
    # With an onnx that lacks RMSNormalization, `whole_norm` and `unit_length` write a part of it by a LayerNorm.
    target = layoutopt.Target.load("qnn", forms={"whole_norm": False})
    assert not operators(with_forms(model, target)[0])["LayerNormalization"]


@pytest.mark.parametrize("total", ["a = Add(g, beta)  r = Add(a, x)", "a = Add(x, g)  r = Add(beta, a)"])
def test_response_normalisation_touches_the_data_once(total):
    text = f"""(float[2,4,5,6] x) => (float[2,4,5,3] y) {{ n = ReduceL2(x, space)  s = Mul(x, n)  g = Mul(gamma, s)  {total}
        m = MatMul(r, w)  y = Add(m, bias) }}"""
    result, forms = with_forms(
        parse(text, space=[1, 2], gamma=(1, 1, 1, 6), beta=(1, 1, 1, 6), w=(6, 3), bias=(3,)), "nchw", "response_norm"
    )
    assert forms["response_norm"] == 1 and operators(result)["Add"] == 2


@pytest.mark.parametrize(("axes", "keepdims"), [([2, 3], 1), ([-2, 1], 0)])
def test_a_spatial_mean_is_a_global_pool(axes, keepdims):
    result = "?,?,?,?" if keepdims else "?,?"
    model = parse(f"(float[N,3,4,5] x) => (float[{result}] y) {{ y = ReduceMean<keepdims={keepdims}>(x, a) }}", a=axes)
    assert operators(with_forms(model, "qnn")[0])["GlobalAveragePool"] == 1


@pytest.mark.parametrize("length", [3000, 2053])
@pytest.mark.parametrize(
    "body",
    [
        "y = Conv<pads=[1,1]>(x, w)",
        "y = Conv<pads=[4,0], dilations=[2]>(x, w, b)",
        "c = Conv<pads=[1,1]>(x, w)  r = Relu(c)  y = Conv<pads=[1,1], strides=[2]>(r, w)",
        "c = Conv<strides=[5]>(x, w)  r = Tanh(c)  y = Conv<strides=[2]>(r, w)",
    ],
)
def test_a_long_signal_runs_in_rows(body, length):
    result, _ = with_forms(
        parse(f"(float[2,2,{length}] x) => (float[2,2,?] y) {{ {body} }}", w=(2, 2, 3), b=(2,)), "nchw", "rows"
    )
    kernels = {tensor.name: len(tensor.dims) for tensor in result.graph.initializer}
    assert {kernels[node.input[1]] for node in result.graph.node if node.op_type == "Conv"} == {4}


@pytest.mark.parametrize("batch", [1, 2])
def test_windows_and_their_masks_use_rank_4(batch):
    text = f"""(float[{batch},4,6,3] x) => (float[{batch * 6},2,4,4] y) {{ r = Reshape(x, cut)  t = Transpose<perm=[0,1,3,2,4,5]>(r)
        windows = Reshape(t, rows)  m = MatMul(windows, w)  s = Reshape(m, apart)  a = Add(s, mask)  y = Reshape(a, whole) }}"""
    shapes = {"cut": [batch, 2, 2, 3, 2, 3], "rows": [-1, 4, 3], "apart": [batch, 6, 2, 4, 4], "whole": [-1, 2, 4, 4]}
    assert highest_rank(with_forms(parse(text, w=(3, 8), mask=(1, 6, 1, 4, 4), **shapes), "qnn")[0]) == 4


def test_a_quantised_group_is_left_as_it_is():
    text = """(float[3,4] x) => (float[3,4] y) { m = MatMul(x, w)  s = Mul(m, half)
        q = QuantizeLinear(s, step)  y = DequantizeLinear(q, step) }"""
    assert not with_forms(parse(text, w=(4, 4), half=HALF, step=np.float32(0.1)), "qnn")[1]


def test_a_small_gain_is_not_lost_beside_a_large_product_that_stays():
    text = """(float[128,384] x, float[1,12,32,128] k) => (float[1,12,128,128] y) { q = Gemm(x, w, b)
        r = Reshape(q, heads)  t = Transpose<perm=[0,2,1,3]>(r)  s = MatMul(t, k)  d = Div(s, root)  y = Softmax(d) }"""
    model = parse(text, w=(384, 384), b=(384,), heads=[1, 128, 12, 32], root=np.float32(32**0.5))
    assert not {"Div", "Mul"} & operators(optimise(model, target="qnn")).keys()
