"""`--quantise`: the form that the quantiser gets, what comes out, and what is said about it."""

import json

import numpy as np
import onnx
import pytest
import test_page
from kit import operators, parse, run

import layoutopt
from layoutopt import AccuracyError, UsageError
from layoutopt_cli import main

RNG = np.random.default_rng(0)
SAMPLES = RNG.standard_normal((10, 1, 16, 8)).astype(np.float32)
LAYERS = "(float[1,16,8] x) => (float[1,16,8] y) { m = MatMul(x, w)  a = Add(m, b)  r = Relu(a)  y = MatMul(r, v) }"


def layers():
    return parse(LAYERS, w=(8, 8), b=(8,), v=(8, 8))


def snr(model, result, feeds):
    (want,), (got,) = run(model, feeds), run(result, feeds)
    return 10 * np.log10(np.sum(want**2) / np.sum((got - want) ** 2))


def quantised(model, calibration=None, **options):
    options = {"target": "qnn", "quantise": "w8a16"} | options
    return layoutopt.optimize(model, calibration={"x": SAMPLES} if calibration is None else calibration, **options)


@pytest.mark.parametrize(("scheme", "least"), [("w8a16", 35), ("W8A8", 20)])
def test_linear_layers_become_convs_with_a_scale_per_channel(scheme, least):
    result = quantised(layers(), ({"x": sample} for sample in SAMPLES), quantise=scheme)
    found, report = operators(result.model), result.report.quantisation
    weights = [tensor for tensor in result.model.graph.initializer if len(tensor.dims) == 4]
    assert (found["Conv"], found["MatMul"], {tensor.data_type for tensor in weights}) == (2, 0, {onnx.TensorProto.INT8})
    assert result.report.verified and (report.calibrated_on, report.judged_on) == (8, 2)
    assert least < report.outputs[0].snr == pytest.approx(snr(layers(), result.model, {"x": SAMPLES[0]}), abs=6)


def test_a_mask_does_not_set_the_range_of_the_scores():
    text = "(float[1,16,8] x) => (float[1,16,8] y) { s = MatMul(x, w)  m = Add(s, mask)  y = Softmax(m) }"
    model = parse(text, w=(8, 8), mask=np.where(np.tri(16, 8), 0, np.finfo("f").min).astype("f"))
    result = quantised(model)
    assert snr(model, result.model, {"x": SAMPLES[0]}) > 30
    assert any("a mask's -3.4e+38" in note for note in result.report.quantisation.notes)


@pytest.mark.parametrize("goal", [45, 60])
def test_layers_are_raised_until_the_goal_is_reached(goal, tmp_path):
    result = quantised(layers(), quantise="w8a8", min_snr=goal)
    report = result.report.quantisation
    assert report.raised and report.curve[0].snr < goal <= report.weakest.snr and "it raised" in report.raising()
    assert snr(layers(), result.model, {"x": SAMPLES[0]}) > goal - 3
    result.save_profile(tmp_path / "kept.toml")
    again = quantised(layers(), quantise="w8a8", target=tmp_path / "kept.toml", min_snr=0)
    assert again.report.quantisation.weakest.snr == pytest.approx(report.weakest.snr, abs=0.5)


def test_a_goal_that_only_float_reaches_is_said_first():
    first = quantised(layers(), min_snr=140).report.summary().gained[0]
    assert first.mood == "doubtful" and "no faster" in first.text


def test_a_goal_beyond_float_writes_nothing(tmp_path, capsys):
    onnx.save(layers(), tmp_path / "in.onnx")
    np.savez(tmp_path / "samples.npz", x=SAMPLES)
    paths = [str(tmp_path / name) for name in ("in.onnx", "out.onnx", "samples.npz")]
    flags = ["--quantize", "w8a8", "--calibration", paths[2], "--min-snr", "200", "--report", str(tmp_path / "p.html")]
    assert main.run(["optimize", *paths[:2], *flags]) == 1
    assert "even in float" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "samples.npz"]
    with pytest.raises(AccuracyError):
        quantised(layers(), min_snr=200)


def weight_types(model):
    return sorted(tensor.data_type for tensor in model.graph.initializer if np.prod(tensor.dims) >= 64)


def test_a_module_can_be_kept_in_float():
    model = layers()
    model.graph.node[3].name = "/head/out/MatMul"
    assert weight_types(quantised(model, keep_float=["*head*"]).model) == [
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.INT8,
    ]
    with pytest.raises(UsageError, match="names no module"):
        quantised(model, keep_float=["haed"])


def test_a_metric_of_the_users_own_is_the_goal():
    def closeness(want, got):
        return -max(np.abs(a - b).max() for a, b in zip(want, got, strict=True))

    report = quantised(layers(), quantise="w8a8", metric=closeness, min_snr=-0.02).report.quantisation
    assert report.raised and report.score >= -0.02


def test_four_bits_keep_the_values_roughly():
    result = quantised(layers(), quantise="w4a16", min_snr=5)
    assert not result.report.quantisation.raised and 8 < snr(layers(), result.model, {"x": SAMPLES[0]}) < 30


def test_a_tied_embedding_is_stored_once():
    text = "(int64[1,16] i) => (float[1,16,64] y) { e = Gather(w, i)  r = Tanh(e)  t = Transpose(w)  y = MatMul(r, t) }"
    result = quantised(parse(text, w=(64, 32)), {"i": RNG.integers(0, 64, (10, 1, 16))})
    assert sum(np.prod(tensor.dims) == 64 * 32 for tensor in result.model.graph.initializer) == 1


def test_a_clip_that_leaves_out_zero_keeps_its_bounds():
    text = "(float[1,16,8] x) => (float[1,16,8] y) { m = MatMul(x, w)  y = Clip(m, low, high) }"
    result = quantised(parse(text, w=(8, 8), low=np.float32(0.5), high=np.float32(2)), min_snr=0)
    assert run(result.model, {"x": SAMPLES[0]})[0].min() == pytest.approx(0.5, abs=1e-3)


def test_a_norm_over_the_first_axis_stays_one():
    text = """(float[1,8,8] x) => (float[1,8,8] y) { m = ReduceMean<axes=[1]>(x)  d = Sub(x, m)  q = Pow(d, two)
        v = ReduceMean<axes=[1]>(q)  e = Add(v, epsilon)  s = Sqrt(e)  n = Div(d, s)  g = Mul(n, gain)  y = Add(g, shift) }"""
    model = parse(text, 13, two=np.float32(2), epsilon=np.float32(1e-5), gain=(8,), shift=(8,))
    result = quantised(model, {"x": SAMPLES[:, :, :8]}, min_snr=0)
    assert snr(model, result.model, {"x": SAMPLES[0, :, :8]}) > 30


def test_what_makes_indices_is_not_quantised():
    text = "(float[1,16,8] x) => (float[1,16,8] y) { a = Abs(x)  m = Mul(a, many)  i = Cast<to=7>(m)  y = Gather(table, i) }"
    model = parse(text, many=np.float32(100), table=(1000,))
    assert snr(model, quantised(model, quantise="w8a8", min_snr=0).model, {"x": SAMPLES[0]}) > 30


def test_the_page_describes_the_quantised_file(tmp_path):
    quantised(layers(), quantise="w8a8", min_snr=45).save_report(tmp_path / "page.html")
    page = test_page.parse((tmp_path / "page.html").read_text("utf-8"))
    banners = {test_page.text(p): p.attrib["class"] for p in page.iter("p") if "verdict" in p.attrib.get("class", "")}
    assert not any(text.startswith("Verified") for text in banners)
    assert [kind for text, kind in banners.items() if text.startswith("Quantised to")] == ["verdict doubtful"]
    names = [picture.attrib["aria-label"] for picture in page.iter("svg")]
    assert names[:2] == ["Accuracy against cycles", "Signal to noise, layer by layer"]


def test_a_folder_gives_the_same_model_as_a_file_and_a_page_shows_the_loss(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(layers(), "in.onnx")
    np.savez_compressed("samples.npz", x=SAMPLES)
    (tmp_path / "each").mkdir()
    for number, sample in enumerate(SAMPLES):
        np.savez(f"each/{number}.npz", x=sample)
    flags = ["--target", "qnn", "--quantise", "w8a16", "--calibration"]
    assert main.run(["optimize", "in.onnx", "a.onnx", *flags, "each", "--report", "page.html", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["quantisation"]["layers"]
    assert main.run(["optimize", "in.onnx", "b.onnx", *flags, "samples.npz"]) == 0
    assert (
        "dB of signal to noise" in capsys.readouterr().out
        and "What quantising cost" in (tmp_path / "page.html").read_text()
    )
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        ("missing.npz", "cannot read missing.npz"),
        ({"image": SAMPLES}, "image"),
        ({"x": SAMPLES[:, 0]}, "keeps the input's own first axis"),
        ({"x": SAMPLES * np.inf}, "NaN or infinity"),
        ({"x": SAMPLES[:1]}, "at least two"),
        ([{"x": SAMPLES[0]}] * 3, "are the same"),
    ],
)
def test_bad_samples_get_one_message(calibration, message):
    with pytest.raises(UsageError, match=message):
        quantised(layers(), calibration)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantise": "w8a16"}, "needs samples"),
        ({"calibration": {"x": SAMPLES}}, "pass --quantise"),
        ({"quantise": "w4a4", "calibration": {"x": SAMPLES}}, "choose w8a16 or w8a8"),
        ({"quantise": "w8a8", "calibration": {"x": SAMPLES}, "target": "nhwc"}, "--inline"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        layoutopt.optimize(layers(), **options)


def test_contestants_are_judged_once_quantised():
    result = quantised(layers(), measure="onnxruntime", effort=20)
    contest = result.report.measurement
    winner = next(row for row in contest.tried if row.name == contest.winner)
    assert winner.snr == result.report.quantisation.weakest.snr >= max(row.snr for row in contest.tried) - 1
    assert operators(result.model)["DequantizeLinear"]


def test_a_layer_norm_of_an_old_opset_is_quantised_as_one_operator():
    text = """(float[1,16,8] x) => (float[1,16,8] y) { m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  q = Pow(d, two)
        v = ReduceMean<axes=[-1]>(q)  e = Add(v, epsilon)  s = Sqrt(e)  n = Div(d, s)  g = Mul(n, gain)  y = Add(g, shift) }"""
    result = quantised(parse(text, 11, two=np.float32(2), epsilon=np.float32(1e-5), gain=(8,), shift=(8,)))
    assert operators(result.model)["LayerNormalization"] == 1 and result.report.quantisation.weakest.snr > 30
