"""A model goes down to a target's highest opset, and up where the target gains. Either way it computes the same."""

import examples
import onnx
import pytest
from kit import assert_same, draw_feeds, operators, optimise, parse, run

import layoutopt
from layoutopt import Target, pipeline
from layoutopt.files import Source
from layoutopt.graph.writing import write
from layoutopt.laws.moments import SPELLED_OUT
from layoutopt.passes.opsets import change_opset
from layoutopt.rules.versions import InexpressibleError

X = "x[2,4,5,6]"
ROIS = "x, [[0.5,1.0,4.0,3.5]], [1]"
# Each with its own opset, those that it can go to, and those that it cannot.
CHANGES = [
    *((11, f"{X}: y = {name}{axis}(x)", [7, 13, 23], []) for name in ("Softmax", "Hardmax") for axis in ("", "<axis=-1>")),
    (11, "x[N,4,1,1]: y = LogSoftmax(x)", [13], []),
    (12, "x[N,4,3]: y = Softmax<axis=0>(x)", [13, 17], []),
    (13, f"{X}: y = Softmax(x)", [9, 12], []),
    (13, f"{X}: y = LogSoftmax<axis=1>(x)", [23], [12]),
    (9, f"{X}: y = Clip<min=0.1>(x)", [11, 23], []),
    (13, f'{X}: y = Clip(x, "", 0.5)', [9], []),
    (13, f"{X} t[]: y = Clip(x, t)", [11], [10]),
    (9, f"{X}: y = Pad<pads=[0,0,1,2,0,0,0,1], value=2.0>(x)", [11, 23], []),
    (13, f"{X}: y = Pad(x, [0,0,1,2,0,0,0,1], 2.0)", [9], []),
    (19, f'{X}: y = Pad<mode="wrap">(x, [0,0,1,2,0,0,0,1])', [23], [18]),
    (9, f"{X}: y = Slice<starts=[1], ends=[3], axes=[2]>(x)", [10, 23], []),
    (13, f"{X}: y = Slice(x, [1], [3], [-2])", [9, 10], []),
    (13, f"{X}: y = Slice(x, [0], [5], [2], [2])", [10], [9]),
    (9, f"{X}: y, i = TopK<k=2>(x)", [10, 23], []),
    (13, f"{X}: y, i = TopK(x, [2])", [9], []),
    (13, f"{X}: y, i = TopK<largest=0>(x, [2])", [11], [10]),
    (11, f"{X}: a, b = Split<axis=1>(x)  c, d = Split<axis=-1, split=[2,4]>(a)", [9, 13, 18], []),
    (13, f"{X}: a, b = Split<axis=1>(x, [1,3])", [11, 18], []),
    (11, f"{X}: u = Unsqueeze<axes=[-1,0]>(x)  s = Squeeze<axes=[0]>(u)  y = ReduceSum<axes=[-2]>(s)", [9, 13, 23], []),
    (18, f"{X}: r = ReduceMax(x, [1])  y = ReduceMean(r)", [11, 17], []),
    (18, f"{X}: y = ReduceMax<noop_with_empty_axes=1>(x)", [20], [17]),
    (9, f"{X}: y = Dropout<ratio=0.25>(x)", [12, 23], []),
    *((9, f'{X}: y = Upsample<mode="{mode}">(x, [1.0,1.0,1.7,2.0])', [7, 10, 11, 23], []) for mode in ("nearest", "linear")),
    *((10, f'{X}: y = Resize<mode="{mode}">(x, [1.0,1.0,0.7,0.6])', [11, 23], []) for mode in ("nearest", "linear")),
    (10, f"{X}: y = Resize(x, [1.0,1.0,0.7,1.7])", [], [11]),
    (13, f'{X}: y = Resize(x, "", "", [2,4,7,3])', [11, 23], [10]),
    (11, f"{X} E[0]: y = Resize(x, E, E, [2,4,7,3])", [13, 23], []),
    (19, f'{X}: y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, "", "", [2,4,7,3])', [], [18]),
    (10, f"{X}: y = RoiAlign({ROIS})", [16], []),
    (16, f"{X}: y = RoiAlign({ROIS})", [], [15]),
    (16, f'{X}: y = RoiAlign<coordinate_transformation_mode="output_half_pixel">({ROIS})', [10], []),
    (16, f'{X} g[2,3,3,2]: a = GridSample(x, g)  b = GridSample<mode="bicubic">(x, g)', [20], []),
    (20, f'{X} g[2,3,3,2]: a = GridSample(x, g)  b = GridSample<mode="nearest">(x, g)', [16], []),
    (17, "x[2,4,6,1]: y = DFT(x)", [20], []),
    (20, "x[2,4,6,1]: a = DFT(x)  b = DFT(x, 4, 1)", [17], []),
    (9, f"{X} i:int64[2,4,5,1] u[2,4,5,1]: y = Scatter<axis=3>(x, i, u)", [11, 23], []),
    (18, f'{X} u[1,4,5,6]: y = ScatterND<reduction="max">(x, [[1]], u)', [], [16]),
    (13, f"{X}: q = QuantizeLinear(x, [0.1,0.2,0.3,0.4])  y = DequantizeLinear(q, [0.1,0.2,0.3,0.4])", [21, 23], [10]),
    (13, "x[2,3] W[3,4]: y = Gemm(x, W)", [11], [9]),
    (13, f"{X}: y = Pow(x, 2)", [12], [11]),
    (14, "i:int32[3]: y = Relu(i)", [], [13]),
    (14, f"{X}: y = Reshape<allowzero=1>(x, [8,30])", [21], [13]),
    (11, f"{X}: y = AveragePool<kernel_shape=[2,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)", [17, 23], [9]),
]  # fmt: skip


def changed(model, opset):
    options = pipeline.Options(Target.load("onnx"))
    graph = pipeline.read_graph(Source(model), options)
    change_opset(graph, opset)
    return write(graph).to_model()


def opset_of(model):
    return next(entry.version for entry in model.opset_import if not entry.domain)


@pytest.mark.parametrize(("own", "text", "reached", "refused"), CHANGES)
def test_an_operator_keeps_its_meaning_or_its_opset(own, text, reached, refused):
    model = examples.read(f"opset={own} {text}").model()
    feeds = draw_feeds(model)
    for opset in reached:
        result = changed(model, opset)
        onnx.checker.check_model(result, full_check=True)
        assert opset_of(result) == opset
        assert_same(run(result, feeds), run(model, feeds), 1e-6)
    for opset in refused:
        with pytest.raises(InexpressibleError, match=f"opset {opset}"):
            changed(model, opset)


def test_a_subgraph_goes_up_too():
    example = examples.read(f"opset=11 {X}: r = ReduceSum<axes=[1]>(x)  y = Softmax(r)")
    example.in_a_branch = 0
    model = example.model()
    assert_same(run(changed(model, 20), draw_feeds(model)), run(model, draw_feeds(model)))


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
def test_a_softmax_goes_below_opset_13_on_the_last_axis(name):
    model = examples.read(f"opset=13 x[3,4,5]: y = {name}<axis=1>(x)").model()
    assert opset_of(optimise(model, target=Target.load("onnx", max_opset=12))) == 12


@pytest.mark.parametrize("highest", [19, 17, 13])
def test_a_model_goes_down_to_the_highest_opset(highest):
    body = "c = Conv(x, W)  g = Gelu(c)  a, b = Split<axis=1, num_outputs=2>(g)  m = Mish(a)  r = ReduceMean(b, [1])  y = Add(m, r)"
    model = examples.read(f"opset=21 {X} W[400,4,3,3]: {body}").model()
    assert opset_of(optimise(model, target=Target.load("nchw", max_opset=highest))) == highest


def test_an_opset_that_cannot_be_reached_stays_and_is_noted():
    model = parse("(float[1,2,3,4,4] x, float[1,2,2,2,3] g) => (float[1,2,2,2,2] y) { y = GridSample(x, g) }", 20)
    result = layoutopt.optimize(model, target=Target.load("nchw", max_opset=19))
    assert opset_of(result.model) == 20 and "the opset stays 20" in result.report.notes[0]


OLD_NORM = "opset=11 x[2,5,8] G[8] B[8]:" + SPELLED_OUT.format([-1])


def test_the_opset_goes_up_as_far_as_the_target_gains():
    result = optimise(examples.read(OLD_NORM + "  z = Softmax(y)").model(), target="qnn")
    assert opset_of(result) == 17 and operators(result)["LayerNormalization"] == 1


@pytest.mark.parametrize(
    ("text", "target"),
    [
        (OLD_NORM, Target.load("onnx")),
        (OLD_NORM, Target.load("qnn", max_opset=16)),
        (OLD_NORM, Target.load("qnn", forbidden=["LayerNormalization"])),
        (OLD_NORM, Target.load("qnn", forms={"newer_opset": False})),
        (f"opset=11 {X}: y = ReduceMean(x, [1])", Target.load("qnn")),
    ],
)
def test_the_opset_stays_without_a_gain_or_leave(text, target):
    assert opset_of(optimise(examples.read(text).model(), target=target)) == 11
