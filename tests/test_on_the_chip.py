"""Every law's examples in the chip's own arithmetic, at values of several sizes. Needs the extra `qnn`."""

import examples
import magnitudes
import numpy as np
import pytest
from kit import operators, parse, session
from test_laws import CASES, rewritten

import layoutopt
from layoutopt.chips.finding import find_runtime
from layoutopt.runtimes.computing import computer
from layoutopt.runtimes.protocol import RunFailure
from layoutopt.targets.forms import SWITCHES

ENOUGH_DB, LOSS_DB = 35, 6
FOR_ACCURACY = ("newer_opset", "whole_norm", "layer_norm_anywhere", "pads_apart")


@pytest.fixture(scope="module")
def accuracy():
    """Of a model on the chip, against another on the CPU, for each of the feeds."""
    pytest.importorskip("onnxruntime_qnn")

    def measure(model, original, feeds):
        reference = session(original)
        outputs = compute(model, feeds).outputs
        return [magnitudes.decibels(reference.run(None, each), got) for each, got in zip(feeds, outputs, strict=True)]

    with computer(find_runtime("qnn:v73"), seconds=60) as compute:
        yield measure


def for_the_chip(model, **changes):
    return layoutopt.optimize(model, target=layoutopt.Target.load("qnn", **changes), verify=False).model


@pytest.mark.one_in(16)
@pytest.mark.parametrize(("law", "text"), CASES)
def test_a_law_is_about_as_accurate_as_what_it_replaces(law, text, accuracy, monkeypatch):
    example = examples.read(text)
    model = example.model()
    with monkeypatch.context() as patch:
        result = rewritten(model, law, example.target(law), patch)
    indices = {name: (0, 2) for name, (kind, _) in example.inputs.items() if kind.startswith("int")}
    feeds = [magnitudes.draw(model, size, indices) for size in magnitudes.SIZES]
    new = accuracy(for_the_chip(result, forms={name: name in FOR_ACCURACY for name in SWITCHES}), model, feeds)
    if min(new) < ENOUGH_DB:
        try:
            old = accuracy(model, model, feeds)
        except RunFailure:
            old = [magnitudes.EXACT] * len(feeds)
        pairs = zip(magnitudes.SIZES, old, new, strict=True)
        if "Attention" in operators(result):  # 16 bits cannot hold such scores, however they are masked
            pairs = (pair for pair in pairs if pair[0] not in ("huge", "offset"))
        assert {size: (a, b) for size, a, b in pairs if b < min(a - LOSS_DB, ENOUGH_DB)} == {}


def test_a_group_norm_keeps_the_scale_and_bias_of_its_groups(accuracy):
    text = """(float[1,4,15] x) => (float[1,4,3,5] y) { r = Reshape(x, rows)  n = InstanceNormalization(r, G, B)
        s = Reshape(n, image)  y = Mul(s, H) }"""
    model = parse(text, rows=np.array([1, 2, 30]), image=np.array([1, 4, 3, 5]), G=(2,), B=(2,), H=(4, 1, 1))
    assert min(accuracy(for_the_chip(model), model, [magnitudes.draw(model, "ordinary", {})])) > ENOUGH_DB


RMS = "p = Pow(x, 2.0)  m = ReduceMean(p, [-1])  e = Add(m, 1e-6)  s = Sqrt(e)  r = Div(1.0, s)  y = Mul(x, r)"


@pytest.mark.parametrize(
    "text",
    [
        "x[1,16,256]: " + RMS,
        "max_opset=13 opset=13 x[1,16,256]: " + RMS,
        "x[2,64,9]: n = ReduceL2(x, [1])  c = Clip(n, 1e-12)  y = Div(x, c)",
        "x[4,512]: y = ReduceL2(x, [1])  z = LogSoftmax(x)  w = Exp(x)",
        "x[1,3,32,32]: y = MeanVarianceNormalization<axes=[0,2,3]>(x)  z = GlobalLpPool<p=3>(x)",
        'x[1,4,8,8]: y = Pad<mode="edge">(x, [0,0,1,1,0,0,1,1])  z = Pad(x, [0,0,0,0,0,0,1,2], 3.0)',
        "x[1,4,7,7]: y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
        'x[1,2,60,90]: y = Resize(x, "", "", [1,2,14,27])  z = Resize(x, "", [1.0,1.0,0.5,0.5])',
        "x[1,40,64] W[16,8]: s = Relu(x)  r = Reshape(s, [1,40,4,16])  p = MatMul(r, W)  y = Reshape(p, [1,40,32])",
        "i:int64[300]: y = Mod(i, 80)  z = Mod(i, -7)  w = Cast<to=9>(i)",
    ],
)
def test_what_the_chip_gets_wrong_comes_out_right(text, accuracy):
    example = examples.read(text)
    model, highest = example.model(), int(example.settings.get("max_opset", 23))
    feeds = [magnitudes.draw(model, size) for size in magnitudes.SIZES]
    assert min(accuracy(for_the_chip(model, max_opset=highest), model, feeds)) >= 50


def test_an_infinity_is_found_where_the_chip_saturates(accuracy):
    model = parse("(float[6] x) => (bool[6] y) { y = IsInf(x) }")
    feeds = [{"x": np.array([np.inf, -np.inf, 65504, -65504, 0, 1], np.float32)}]
    assert accuracy(for_the_chip(model), model, feeds) == [magnitudes.EXACT]
