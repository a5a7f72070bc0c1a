"""The check on the chip: what is taken back, what is repaired, and what is told."""

import json
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import onnx
import pytest
from checking_stand_ins import chip
from kit import assert_same, operators, parse, run

import layoutopt
from layoutopt import Target, UsageError, api
from layoutopt.checking.narrowing import fewest
from layoutopt.quantising import confirming
from layoutopt.runtimes.protocol import Floats, Runtime
from layoutopt.search import Effort
from layoutopt_cli.main import run as command

TARGET = Target.load("nchw", check_with="npu", forms={"hard_swish": True, "global_pool": True})
TWO_SITES = """(float[1,4,6,6] x) => (float[1,4,1,1] y) {
    a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  h = Div(m, six)  y = ReduceMean(h, axes) }"""
LENGTHS = "(float[2,8] x) => (float[2,1] y) { p = Mul(x, x)  s = ReduceSum(p, axes)  y = Sqrt(s) }"
ANGLES = "(float[2,8] x, float[2,8] z) => (float[2,8] y) { s = Sin(x)  r = Relu(z)  y = Add(s, r) }"


def two_sites():
    return parse(TWO_SITES, axes=[2, 3], zero=np.float32(0), three=np.float32(3), six=np.float32(6))


def lengths():
    return parse(LENGTHS, axes=[1])


def noise(scale, *shape):
    return (scale * np.random.default_rng(0).standard_normal(shape or (2, 8))).astype(np.float32)


@pytest.fixture
def npu(monkeypatch, tmp_path):
    """Call it with the chip's quirks. It gives a function that counts the compilations."""
    monkeypatch.setenv("COMPILED", str(tmp_path / "calls"))
    monkeypatch.setenv("LAYOUTOPT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "calls").touch()

    def install(method="estimate", **quirks):
        runtime = Runtime("npu", partial(chip, quirks), unit="cycles", method=method, floats=Floats())
        monkeypatch.setattr("layoutopt.chips.finding._find_unasked", lambda name: runtime)
        monkeypatch.setattr(api, "find_runtime", lambda name: runtime)
        return lambda: len((tmp_path / "calls").read_text().split())

    return install


def test_both_models_are_compiled_once_and_remembered(npu, tmp_path):
    compilations = npu()
    found = layoutopt.optimize(two_sites(), target=TARGET).report.chip
    assert (found.before.cost, found.after.cost, found.after.on_cpu, found.mood) == (50, 20, 0, "good")
    assert 50 < found.after.snr < 90 and "on random inputs" in found.summary()
    assert layoutopt.optimize(two_sites(), target=TARGET).report.chip == found and compilations() == 2
    for path, text in zip((tmp_path / "cache").iterdir(), [str(10**400), "NaN"], strict=True):
        path.write_text(f"[{text}, [0, 1, 0], null, 60]")
    assert layoutopt.optimize(two_sites(), target=TARGET).report.chip == found and compilations() == 4
    assert layoutopt.optimize(two_sites(), target=TARGET, verify=False).report.chip is None and compilations() == 4


@pytest.mark.parametrize(
    ("quirk", "flaw"),
    [
        ("does not compile", "does not compile or run"),
        ("wrong", "is less accurate"),
        ("slow", "is slower"),
        ("moves much", "is slower"),
        ("on the CPU", "leaves more on the CPU"),
    ],
)
def test_only_the_site_at_fault_is_taken_back(npu, quirk, flaw):
    npu(GlobalAveragePool=quirk)
    result = layoutopt.optimize(two_sites(), target=TARGET)
    assert operators(result.model) == {"HardSwish": 1, "ReduceMean": 1} and result.report.verified
    (taken_back,) = result.report.chip.taken_back
    assert result.report.chip.flaw == flaw and taken_back.endswith('by GlobalAveragePool" at `y`')
    assert layoutopt.optimize(two_sites(), target=result.target, verify=False).model == result.model


def test_the_original_is_kept_if_no_site_is_at_fault(npu):
    npu(HardSwish="slow")
    result = layoutopt.optimize(two_sites(), target=TARGET, effort=1e-9)
    assert result.model == two_sites() and result.report.chip.keeps_the_original


def test_being_right_comes_before_being_fast(npu):
    npu(Clip="wrong", HardSwish="slow")
    found = layoutopt.optimize(two_sites(), target=TARGET).report.chip
    assert found.after.cost > found.before.cost and found.after.snr > 50 > found.before.snr


@pytest.mark.parametrize(("scale", "cause"), [(1000, "overflow"), (1e-4, "underflow")])
def test_what_leaves_the_range_is_scaled(npu, scale, cause):
    npu()
    result = layoutopt.optimize(lengths(), target=TARGET, input_data={"x": noise(scale)})
    found = result.report.chip
    assert found.before.snr < 20 and found.after.snr > 50 and found.after.on_cpu == 0 and result.report.verified
    assert (found.repair.fault.place.name, found.repair.fault.cause, found.repair.is_scaled) == ("p", cause, True)
    assert_same(run(result.model, {"x": noise(3)}), run(lengths(), {"x": noise(3)}), tolerance=1e-7)


def test_what_needs_more_digits_stays_on_the_cpu_and_nothing_else(npu):
    npu()
    result = layoutopt.optimize(parse(ANGLES), target=TARGET, input_data={"x": noise(5000), "z": noise(1)})
    found = json.loads(json.dumps(result.report.to_dict()))["chip"]
    assert [place["name"] for place in found["repair"]["on_cpu"]] == ["s"]
    assert found["repair"]["fault"]["cause"] == "digits" and found["after"]["snr"] > 50
    onnx.checker.check_model(result.model, full_check=True)


def test_the_real_chip_takes_what_stands_around_a_region_on_the_cpu(real_chips):
    """The Add reads from both sides of the region, so the provider must see what the region reads."""
    model = parse(
        """(float[1,64] x) => (float[1,64] y) { r = Abs(x)  a = Mul(r, k)  s = Sin(a)  t = Tanh(r)  y = Add(s, t) }""",
        k=np.float32(700.3),
    )
    chip = layoutopt.optimize(model, target="qnn", input_data={"x": np.arange(64, dtype="f")[None]}).report.chip
    assert chip.repair.on_cpu and chip.after.partitions >= 1 and chip.after.snr > 40


def test_16_bits_throughout_win_where_a_mixture_costs_more(monkeypatch):
    """Of two models that are right, the chip's cost decides."""
    search = mock.Mock(steps=[0] * 9, widths=lambda steps: "mixed", without_a_mixture=lambda steps: "wide")
    monkeypatch.setattr(confirming.writing, "quantised", lambda model, widths: widths)

    def chosen(costs, scores):
        def run(widths, trials):
            return mock.Mock(cost=costs[widths], outputs=widths)

        return confirming._on_the_chip(search, lambda widths: mock.Mock(score=scores[widths]), 20, 3, run).widths

    assert chosen({"mixed": 9, "wide": 7}, {"mixed": 21, "wide": 25}) == "wide"
    assert chosen({"mixed": 6, "wide": 7}, {"mixed": 21, "wide": 25}) == "mixed"
    assert chosen({"mixed": 9, "wide": 7}, {"mixed": 21, "wide": 19}) == "mixed"


def test_float_is_written_where_the_goal_makes_quantising_slower(npu):
    npu(QuantizeLinear="slow")
    model = parse(
        "(float[2,8] x) => (float[2,8] y) { a = MatMul(x, w)  r = Relu(a)  y = MatMul(r, v) }", 21, w=(8, 8), v=(8, 8)
    )
    samples = [{"x": noise(1) + shift / 9} for shift in range(8)]
    result = layoutopt.optimize(model, target=TARGET, quantise="w8a8", calibration=samples, min_snr=42)
    assert "QuantizeLinear" not in operators(result.model) and result.report.verified
    gained, checked, *_ = result.report.summary()
    assert gained[0].text.startswith("Nothing is quantised: at 42 dB") and checked[0].text.startswith("Verified")
    asked = layoutopt.optimize(model, target=TARGET, quantise="w8a8", calibration=samples, min_snr=0)
    assert "QuantizeLinear" in operators(asked.model) and "no faster" in asked.report.summary().gained[0].text


def test_a_model_that_is_inaccurate_on_noise_is_not_cut_up(npu):
    npu(Sin="wrong")
    result = layoutopt.optimize(parse(ANGLES), target=TARGET)
    assert "Loop" not in operators(result.model) and result.report.chip.mood == "doubtful"
    result = layoutopt.optimize(parse(ANGLES), target=TARGET, input_data={"x": noise(1), "z": noise(1)})
    assert str(result.report.chip.repair.fault) == "the chip's kernel is wrong at Sin `s`"
    assert result.report.chip.mood == "good"


@pytest.mark.parametrize("given", ["stacked.npz", "folder"])
def test_the_one_hard_sample_among_many_is_found(npu, tmp_path, capsys, given):
    npu()
    samples = np.stack([noise(1000 if k == 4 else k + 1) for k in range(6)])
    np.savez(tmp_path / "stacked.npz", x=samples)
    (tmp_path / "folder").mkdir()
    for k, sample in enumerate(samples):
        np.savez(tmp_path / "folder" / f"{k}.npz", x=sample)
    onnx.save(lengths(), model := tmp_path / "model.onnx")
    (tmp_path / "npu.toml").write_text(TARGET.to_profile())
    flags = ["--target", str(tmp_path / "npu.toml"), "--input-data", str(tmp_path / given)]
    assert command(["optimize", str(model), str(tmp_path / "out.onnx"), *flags]) == 0
    text = capsys.readouterr().out
    assert "Right in the emulator of npu, on the hardest of your 6 samples" in text and "overflow at Mul `p`" in text


def test_each_sample_is_checked_and_verified():
    relu, identity = (parse(f"(float[2] x) => (float[2] y) {{ y = {op}(x) }}") for op in ("Relu", "Identity"))
    samples = np.array([[1, 2], [3, 4], [5, -6]], np.float32)
    assert layoutopt.verify(relu, identity, input_data={"x": samples[:2]})
    assert not layoutopt.verify(relu, identity, input_data=({"x": sample} for sample in samples))
    with pytest.raises(UsageError, match=r"sample 1: input 'x' is declared \[2\], not \[3\]"):
        layoutopt.optimize(relu, input_data=[{"x": samples[0]}, {"x": samples[:, 0]}])
    with pytest.raises(UsageError, match="no sample"):
        layoutopt.optimize(relu, input_data=[])


def test_verify_and_measure_name_the_first_node_that_goes_wrong(npu):
    npu()
    safe = parse("(float[2,8] x) => (float[2,1] y) { y = ReduceL2(x, axes) }", axes=[1])
    assert layoutopt.verify(safe, lengths(), on="npu").chip.after.snr > 50
    found = layoutopt.verify(safe, lengths(), on="npu", input_data={"x": noise(1000)})
    assert not found and "values overflow at Mul `p`" in found.summary() and found.chip.before.snr > 50
    good, bad = layoutopt.measure(safe, lengths(), on="npu", input_data={"x": noise(1000)}).tried
    assert (good.agrees, good.fault, bad.agrees, str(bad.fault)) == (True, None, False, "values overflow at Mul `p`")


def test_new_layouts_reach_the_chip(npu):
    npu()
    given = {"input_layouts": "ab:ba", "input_data": {"x": np.stack([noise(1000 * k) for k in range(1, 6)])}}
    result = layoutopt.optimize(lengths(), target=TARGET, **given)
    assert result.report.chip.after.snr > 50
    assert layoutopt.verify(lengths(), result.model, on="npu", **given).chip.after.snr > 50


def test_a_profile_starts_nothing_but_a_compiler(npu):
    compilations = npu(method="command")
    assert "no chip's compiler" in layoutopt.optimize(lengths(), target=TARGET).report.chip.unchecked
    assert compilations() == 0


def test_the_target_names_the_chip():
    assert Target.load("QNN:SM8650") == replace(Target.load("qnn"), check_with="qnn:sm8650")
    assert layoutopt.optimize(lengths(), target="qnn:v81").report.chip.summary().startswith("not checked on qnn:v81")
    with pytest.raises(UsageError, match=r"unknown chip `qnn:sm865`.*qnn:sm8650"):
        Target.load("qnn:sm865")


def test_the_search_finds_the_few_that_matter():
    asked = []

    def suffice(some):
        asked.append(some)
        return {3, 70} <= set(some)

    assert fewest(range(100), suffice, Effort(None)) == [3, 70] and len(asked) < 35


def test_the_real_chip_is_mended_on_a_quiet_spectrum(real_chips):
    model = parse("(float[2,8] x) => (float[2,8] y) { p = Mul(x, x)  y = Log(p) }")
    found = layoutopt.optimize(model, target="qnn", input_data={"x": noise(1e-4)}).report.chip
    assert found.before.snr < 20 and found.after.snr > 40 and found.after.on_cpu == 0 < found.after.cost
