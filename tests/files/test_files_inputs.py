"""No output replaces a file that the same run reads, unless it is forced to."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from kit import parse

import layoutopt
from layoutopt_cli.main import run

QUANTISE = ["--quantise", "w8a16", "--calibration"]
READERS = {
    "chip.toml": ["--target", "chip.toml"],
    "link.toml": ["--target", "chip.toml"],
    "stack.npz": [*QUANTISE, "stack.npz"],
    "x.npy": ["--input-data", "x:x.npy"],
    "samples/0.NPZ": ["--input-data", "samples/0.NPZ"],
}


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def before(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[2,64] x) => (float[2,64] y) { y = MatMul(x, w) }", w=(64, 64)), "in.onnx")
    Path("chip.toml").write_text("format = 2  # ours")
    Path("link.toml").hardlink_to("chip.toml")
    Path("samples").mkdir()
    stack = np.random.default_rng(0).standard_normal((4, 2, 64)).astype(np.float32)
    np.savez("stack.npz", x=stack)
    np.save("x.npy", stack[0])
    for number, sample in enumerate(stack):
        with Path(f"samples/{number}.NPZ").open("wb") as file:
            np.savez(file, x=sample)
    return contents()


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("writer", [[], ["out.onnx", "--report"], ["out.onnx", "--save-profile"]])
def test_the_command_refuses_before_any_work(name, writer, before, capsys, monkeypatch):
    monkeypatch.delattr(layoutopt, "optimize")
    assert run(["optimize", "in.onnx", *writer, name, *READERS[name]]) == 2
    assert "is an input of this run" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        ["explain", "in.onnx", "--target", "chip.toml", "--report", "chip.toml"],
        ["measure", "in.onnx", "--on", "onnxruntime", "--input-data", "x:x.npy", "--report", "x.npy"],
    ],
)
def test_the_other_commands_refuse_too(command, before):
    assert run(command) == 2
    assert contents() == before


def test_the_api_refuses_each_output_on_each_input(before):
    result = layoutopt.optimize("in.onnx", target="chip.toml", quantise="w8a16", calibration="samples", verify=False)
    for name in ("chip.toml", "samples/2.NPZ"):
        for arguments in ({"path": name}, {"path": "out.onnx", "report": name}, {"path": "out.onnx", "profile": name}):
            with pytest.raises(layoutopt.OutputError, match="is an input of this run"):
                result.save(**arguments)
        for save in (result.save_report, result.save_profile):
            with pytest.raises(layoutopt.OutputError, match="is an input of this run"):
                save(name)
    with pytest.raises(layoutopt.OutputError, match="is an input of this run"):
        layoutopt.explain("in.onnx", target=Path("chip.toml"), html="link.toml")
    assert contents() == before
    result.save("samples/out.onnx")


def test_the_data_file_is_an_output_too(before):
    Path("chip.toml").rename("out.onnx.data")
    with pytest.raises(layoutopt.OutputError, match="is an input of this run"):
        layoutopt.optimize("in.onnx", target="out.onnx.data", verify=False).save("out.onnx", external_data=True)
    assert Path("out.onnx.data").read_bytes() == before[Path("chip.toml")]


def test_force_replaces_a_profile_but_gives_no_report_the_models_place(before):
    command = ["optimize", "in.onnx", "out.onnx", "--target", "chip.toml", "--no-verify", "--force"]
    assert run([*command, "--report", "in.onnx"]) == 2
    assert run([*command, "--save-profile", "chip.toml"]) == 0
    assert 'base = "onnx"' in Path("chip.toml").read_text()
