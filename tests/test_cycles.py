"""A target with a model of its cycles changes only what that expects to gain, and writes no wrappers of its own."""

import numpy as np
import pytest
from kit import operators, optimise, parse, with_forms
from onnx.printer import to_text

import layoutopt
from layoutopt import Target, UsageError
from layoutopt.chips.qualcomm.cost import WEIGHTS
from layoutopt.files import Source
from layoutopt.pipeline import Options, read_graph


def test_a_model_with_nothing_to_gain_comes_out_as_it_went_in():
    text = """(float[1,8,6,6] x) => (float[1,8,1,1] y) { a = Conv(x, w)  r = Relu(a)  b = Conv(r, w)  s = Add(b, x)
        p = MaxPool<kernel_shape=[2,2]>(s)  y = GlobalAveragePool(p) }"""
    model = parse(text, w=(8, 8, 1, 1))
    assert to_text(optimise(model, left=0, target="qnn").graph) == to_text(model.graph)


def test_a_cnn_with_a_form_gets_no_transposes_around_its_convs():
    text = "(float[1,3,224,224] x) => (float[1,8,112,112] y) { a = Conv<strides=[2,2], pads=[3,3,3,3]>(x, w)  r = Relu(a)  y = Conv(r, v) }"
    result, forms = with_forms(parse(text, w=(8, 3, 7, 7), v=(8, 8, 1, 1)), "qnn", left=0)
    assert forms == {"stem_on_blocks": 1} and operators(result) == {"SpaceToDepth": 1, "Conv": 2, "Relu": 1}


def lone_gelu(tokens, width):
    text = f"(float[1,{tokens},{width}] x) => (float[1,{tokens},{width}] y) {{ n = LayerNormalization(x, g)  y = Gelu(n) }}"
    return parse(text, 20, g=(width,))


def test_a_site_is_taken_only_where_it_is_expected_to_gain_or_is_named():
    assert with_forms(lone_gelu(1024, 64), "qnn")[1]["gelu_host"] == 1
    assert with_forms(lone_gelu(1, 1024), "qnn")[1]["gelu_host"] == 0
    named = Target.load("qnn", sites={"gelu_host 1x1x1024": True})
    assert with_forms(lone_gelu(1, 1024), named)[1]["gelu_host"] == 1


TURNED_SOFTMAX = "(float[2,64,32] x) => (float[2,64,32] y) { t = Transpose<perm=[0,2,1]>(x)  s = Softmax(t)  y = Transpose<perm=[0,2,1]>(s) }"


def test_the_solver_takes_its_prices_from_the_chips_cost():
    optimise(parse(TURNED_SOFTMAX), left=2, target="qnn")
    cheap = {name: 0 for name in WEIGHTS if name.startswith("off_axis.")}
    optimise(parse(TURNED_SOFTMAX), left=0, target=Target.load("qnn", cycles=cheap))


def test_layouts_from_a_profiles_own_costs_are_not_chosen_if_they_are_expected_to_lose():
    free = Target.load("qnn", costs={"softmax": [0, 0, 0]})
    assert "expects the model to be slower" in layoutopt.explain(parse(TURNED_SOFTMAX), target=free).notes[0]
    optimise(parse(TURNED_SOFTMAX), left=2, target=free)
    optimise(parse(TURNED_SOFTMAX), left=0, target=Target.load(free, forms={"layouts_by_cycles": False}))


@pytest.mark.parametrize("tail", ["y = Identity(s)", "y = Mul(s, gain)"])
def test_a_group_norm_is_written_whole(tail):
    text = f"""(float[1,4,3,5] x) => (float[1,4,3,5] y) {{ r = Reshape(x, line)  n = InstanceNormalization(r, one, zero)
        s = Reshape(n, image)  {tail} }}"""
    model = parse(text, line=[1, 1, -1], image=[1, 4, 3, 5], one=np.float32([1]), zero=np.float32([0]), gain=(4, 1, 1))
    order = [node.op_type for node in with_forms(model, "qnn")[0].graph.node]
    assert order[:5] == ["Reshape", "InstanceNormalization", "Reshape", "Mul", "Add"]


@pytest.mark.parametrize(("table", "message"), [({"conv.tile": 1}, "did you mean"), ({"conv.products": -1}, "from 0")])
def test_a_bad_weight_is_refused(table, message):
    with pytest.raises(UsageError, match=message):
        Target.load("qnn", cycles=table)


@pytest.mark.parametrize(("side", "is_recut"), [(7, True), (28, False)])
def test_no_transpose_is_offered_to_a_split_whose_thin_pieces_a_relu_would_crawl_through(side, is_recut):
    text = f"""(float[1,16,{side},{side}] x) => (float[1,8,{side * side},16] y) {{ c = Conv(x, w)  d = Conv(c, mix)
        e = Concat<axis=1>(c, d)  r = Reshape(e, heads)  t = Transpose<perm=[0,1,3,2]>(r)
        q, k, v = Split<axis=3, num_outputs=3>(t)  a = Relu(q)  b = Relu(k)
        u = Transpose<perm=[0,1,3,2]>(b)  m = MatMul(u, v)  y = MatMul(a, m) }}"""
    model = parse(text, 18, w=(192, 16, 1, 1), mix=(192, 192, 1, 1), heads=np.array([1, 8, 48, side * side]))
    assert bool(with_forms(model, "qnn")[1]["long_transposes"]) == is_recut


@pytest.mark.parametrize(
    "body",
    [
        "u = vendor.Magic(x)  c = Conv(u, w)  y = Gelu(c)",
        "u = vendor.Magic(x)  c = Conv(x, u)  y = Relu(c)",
        "c = vendor.Convert(x)  y = Gelu(c)",
        "c = vendor.AddNorm(x)  y = Gelu(c)",
        "a, b = Split<axis=1, num_outputs=2>(x)  y = Relu(b)",
    ],
)
def test_the_cost_takes_unknown_shapes_foreign_operators_and_omitted_results(body):
    model, target = parse(f"(float[1,4,6,6] x) => (float[] y) {{ {body} }}", 20, w=(4, 4, 1, 1)), Target.load("qnn")
    model.graph.node[0].output[0] = model.graph.node[0].output[0].replace("a", "")
    assert target.cost(read_graph(Source(model), Options(target)).main.all_nodes()) > 0


def test_a_stem_on_a_channels_last_input_stays_as_the_compiler_has_a_quick_one():
    text = """(float[1,224,224,3] x) => (float[1,16,112,112] y) { t = Transpose<perm=[0,3,1,2]>(x)
        y = Conv<strides=[2,2], pads=[1,1,1,1]>(t, w) }"""
    assert not with_forms(parse(text, w=(16, 3, 3, 3)), "qnn")[1]["stem_on_blocks"]


@pytest.mark.parametrize(("tokens", "is_cut"), [(16, False), (256, True)])
def test_heads_that_fill_no_tile_are_not_joined_in_short_batches(tokens, is_cut):
    text = f"""(float[4,{tokens},96] x) => (float[4,{tokens},96] y) {{
        a = MatMul(x, u)  ar = Reshape(a, heads)  q = Transpose<perm=[0,2,1,3]>(ar)
        b = MatMul(x, v)  br = Reshape(b, heads)  k = Transpose<perm=[0,2,3,1]>(br)
        c = MatMul(x, w)  cr = Reshape(c, heads)  e = Transpose<perm=[0,2,1,3]>(cr)
        s = MatMul(q, k)  p = Softmax(s)  o = MatMul(p, e)  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, whole) }}"""
    shapes = {"heads": np.array([4, tokens, 4, 24]), "whole": np.array([4, tokens, 96])}
    result = optimise(parse(text, u=(96, 96), v=(96, 96), w=(96, 96), **shapes), target="qnn")
    assert ("Concat" in operators(result)) == is_cut
