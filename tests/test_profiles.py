"""What a profile says of its chip, and how it is stored. Those in profiles/ were saved by earlier versions."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from kit import parse

import layoutopt
from layoutopt import Target, UsageError, chips
from layoutopt.targets import target as targets

SAVED = {path.stem: path.read_text() for path in (Path(__file__).parent / "profiles").iterdir()}
WEIGHT = next(iter(chips.part("qualcomm", "cost").WEIGHTS))


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "chip.toml").write_text(text)
        return Target.load(tmp_path / "chip.toml")

    return from_text


def edited(text, **lines):
    for key, line in lines.items():
        text, count = re.subn(rf'(?m)^"?{key}"? = .*$', line, text)
        assert count == 1
    return text


def test_a_site_outranks_its_form_and_is_saved(load):
    target = Target.load("qnn", forms={"rows": True, "stem_on_blocks": False})
    target = Target.load(target, sites={"ROWS  1X32x8192": False, "stem_on_blocks 1x?": True})
    saved = load(target.to_profile())
    assert saved.sites == target.sites
    assert [saved.uses("rows", key) for key in (None, "rows 1x32x8192", "rows 1x8")] == [True, False, True]
    assert [saved.uses("stem_on_blocks", key) for key in (None, "stem_on_blocks 1x?")] == [False, True]


def test_a_site_that_matches_nothing_is_named_with_the_nearest():
    model = parse("(float[2,3] x) => (float[2,3] y) { s = Mul(x, x)  y = Add(b, s) }", b=(3,))
    target = Target.load("qnn", sites={"constant_second 2x3": False, "constant_second 2x4": True})
    assert layoutopt.optimize(model, target=target, verify=False).report.notes == (
        "the profile's site `constant_second 2x4` matches nothing in this model; the nearest is `constant_second 2x3`",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sites]\nrows = true", "a form, a space"),
        ('[sites]\n"row 1x8" = true', "did you mean `rows`"),
        ('[sites]\n"rows 1" = 1', "true or"),
        ('[sites]\n"rows 1,32,8" = true', "`1,32,8` .* is no shape"),
        ("[operators]\nconv = { max_rank = 4 }\nConv = { max_rank = 5 }", "`Conv` is given twice"),
        ('[operators]\nGelu = true\n"ai.onnx.Gelu" = false', "`Gelu` is given twice"),
        ("[operators]\nConv = { group = [1], GROUP = [2] }", "`group` is given twice"),
        ("[forms]\nrows = true\nROWS = false", "`rows` is given twice"),
        ("inline = true\nINLINE = false", "`inline` is given twice"),
        ('[operators]\nPad = { mode = ["reflekt"] }', "did you mean `reflect`"),
        ('[operators]\nConv = { group = ["1"] }', "holds numbers"),
        ('[operators]\n"ai.onnx.Gleu" = true', "did you mean `Gelu`"),
        ("[operators]\ncom.microsoft.Gelu = true", 'write "com.microsoft.Gelu"'),
        ("[operators]\ncom.microsoft.Gelu = { max_rank = 4 }", 'write "com.microsoft.Gelu"'),
        ("[operators]\ncnov = { max_rank = 4 }", "did you mean `Conv`"),
        ("[cycles]\nconv.calls = 1", 'write "conv.calls"'),
        ("[operators]\nAdd = true\nmax_rank = 4", r"`max_rank` stands below \[operators\]"),
        ('[forms]\nBase = "qnn"', r"`Base` stands below \[forms\]"),
    ],
)
@pytest.mark.parametrize("version", [1, 2])
def test_a_slip_is_refused_by_its_cause(text, message, version, load):
    with pytest.raises(UsageError, match=message):
        load(f"format = {version}\n{text}")


def test_other_spellings_mean_the_same():
    typed = {"ai.onnx.gelu": True, "COM.MICROSOFT.FASTGELU": True, "pad": {"MODE": ["REFLECT"], "max_rank": 4}}
    clean = {"Gelu": True, "com.microsoft.FastGelu": True, "Pad": {"mode": ["reflect"], "max_rank": 4}}
    assert Target(operators=typed, forbidden=["ai.onnx.Erf"]) == Target(operators=clean, forbidden=["Erf"])


@pytest.mark.parametrize(("alpha", "refused"), [(0.2, 0), (0.3, 1)])
def test_a_float_attribute_counts_as_the_model_stores_it(alpha, refused):
    model = parse("(float[2] x) => (float[2] y) { y = LeakyRelu<alpha=0.2>(x) }")
    target = Target(operators={"LeakyRelu": {"alpha": [alpha]}})
    assert len(layoutopt.optimize(model, target=target, verify=False).report.refused) == refused


def test_only_the_base_and_the_differences_are_saved():
    target = Target.load("qnn", max_rank=None, operators={"Add": False}, forms={"tidy": False})
    assert target.to_profile() == (
        'format = 2\nbase = "qnn"\nname = "qnn"\nmax_rank = false\n\n[operators]\nAdd = []\n\n[forms]\ntidy = false\n'
    )


@pytest.mark.parametrize(
    "target",
    [
        Target(name='a "name"\n', max_opset=17),
        Target.load("qnn", max_rank=None, types=[], chip="", cycles={WEIGHT: 7.5}),
        Target.load("qnn", operators=[]),
        Target.load(Target.load("qnn", operators=["Add"]), operators={"Conv": {"group": [1]}, "vendor.Glow": False}),
    ],
)
def test_a_saved_profile_gives_the_same_target(target, load):
    assert load(target.to_profile()) == target


@pytest.fixture
def today(monkeypatch):
    """The chip's target, after more has been learned about the chip."""
    learned = Target.load("qnn", operators={"Add": {"max_rank": 4}, "Det": True}, max_opset=30, types=["float16"])
    built_in = targets._built_in
    monkeypatch.setattr(targets, "_built_in", lambda name: learned if name == "qnn" else built_in(name))
    return learned


def test_an_old_saved_profile_keeps_its_choices_and_takes_todays_facts(load, today):
    target = load(SAVED["measured"])
    assert replace(target, name="qnn", forms=today.forms, sites={}) == today
    assert target.sites == {"rows 1x32x8192 32x32x3": True}
    assert [target.uses(form) for form in ("rows", "attention_per_head", "integer_bias")] == [False, True, True]
    assert load(target.to_profile()) == target and "[operators]" not in target.to_profile()


def test_one_from_before_the_table_of_operators_takes_that_too(load, today):
    target = load(SAVED["early"])
    assert replace(target, forms=today.forms) == today
    assert target.uses("gelu") and not target.uses("attention_per_head")


def test_edits_to_an_old_saved_profile_stay(load, today):
    lines = {"runtime": 'runtime = "ours"', "max_rank": "", "Relu": "", "Sub": "sub = { max_rank = 3 }"}
    text = edited(SAVED["measured"].replace(f'"{WEIGHT}" =', "# "), **lines) + f'"{WEIGHT}" = 0.125\n"gone.calls" = 1\n'
    target = load(text)
    wanted = Target.load(today, runtime="ours", max_rank=None, operators={"Relu": False, "Sub": {"max_rank": 3}})
    assert replace(target, name="qnn", forms=today.forms, sites={}) == Target.load(wanted, cycles={WEIGHT: 0.125})


@pytest.mark.parametrize(("table", "names"), [('[operators]\n"Add" = [{}]\n\n', ["Add"]), ("", [])])
def test_an_old_saved_list_of_operators_replaces_the_chips(table, names, load):
    target = load(re.sub(r"\[operators\]\n(.+\n)+\n", table, SAVED["measured"]))
    assert list(target.operators) == names


def test_an_old_profile_without_a_chip_gets_none(load):
    target, nhwc = load(SAVED["nhwc"]), Target.load("nhwc")
    assert replace(target, forms=nhwc.forms) == nhwc and target.uses("channels_last_prelu")


def test_an_old_profile_with_cycles_of_its_own_gets_the_chips_cost(load):
    target = load(f'format = 1\nbase = "nhwc"\npriced = ["rows"]\n[cycles]\n"{WEIGHT}" = 2.5\n"gone.calls" = 1')
    assert target == Target.load("nhwc", name="chip", chip="qualcomm", cycles={WEIGHT: 2.5})
