"""A model, its report and its profile are replaced together or not at all."""

import errno
from pathlib import Path

import pytest
from kit import SAMPLES

import layoutopt
from layoutopt_cli.main import run

NAMES = ("out.onnx", "page.html", "best.toml")
COMMAND = ["optimize", str(SAMPLES / "attention.onnx"), NAMES[0], "--report", NAMES[1], "--save-profile", NAMES[2]]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
@pytest.mark.parametrize("earlier", [NAMES, ()])
@pytest.mark.parametrize("refused", NAMES)
def test_if_one_cannot_be_written_all_stay_as_they_were(refused, earlier, flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in earlier:
        Path(name).write_text(f"the earlier {name}")
    before, replace = contents(tmp_path), Path.replace

    def refusing(staged, final):
        if Path(final).name == refused:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(staged, final)

    monkeypatch.setattr(Path, "replace", refusing)
    assert run([*COMMAND, "--no-verify", *flags]) == 2
    assert refused in capsys.readouterr().err
    assert {name: data for name, data in contents(tmp_path).items() if name != "out.onnx.data"} == before


def test_all_are_written_and_the_target_may_have_any_letter_case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run([*COMMAND, "--target", "NHWC", "--strategy", "Optimal", "-q"]) == 0
    assert sorted(contents(tmp_path)) == sorted(NAMES)
    assert layoutopt.Target.load(NAMES[2]).channels_last == layoutopt.Target.load("nhwc").channels_last


def test_two_results_may_not_share_a_name(tmp_path):
    result = layoutopt.optimize(SAMPLES / "attention.onnx", verify=False)
    with pytest.raises(layoutopt.OutputError, match="same file"):
        result.save(tmp_path / "out.onnx", report=tmp_path / "a", profile=tmp_path / "a")
    assert not contents(tmp_path)
