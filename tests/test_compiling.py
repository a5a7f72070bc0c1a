"""`compile`, with Qualcomm's compiler where it is installed, and what the other commands make of its files."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from kit import operators, parse
from onnx import helper

import layoutopt
from layoutopt.runtimes.protocol import Runtime, Session
from layoutopt_cli.main import run

CHIP = "qnn:sm8650"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_linear(path, rows=1, width=8, last="Relu"):
    text = f"(float[{rows},{width}] x) => (float[{rows},{width}] y) {{ p = MatMul(x, w)  y = {last}(p) }}"
    onnx.save(parse(text, w=(width, width)), path)


def save_compiled(path="app.onnx"):
    model = parse("(float[1,8] x) => (float[1,8] y) { y = Relu(x) }", domains=["com.microsoft"])
    settings = {"embed_mode": 0, "ep_cache_context": "app_qnn.bin", "source": "QNNExecutionProvider"}
    model.graph.node[0].CopyFrom(helper.make_node("EPContext", ["x"], ["y"], domain="com.microsoft", **settings))
    onnx.save(model, path)
    Path(path).with_name("app_qnn.bin").write_bytes(b"code")


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_model_and_its_binary_are_written_checked_and_explained(real_chips, capsys):
    save_linear("in.onnx", last="Erf")
    assert run(["compile", "in.onnx", "App.ONNX", "--on", "QNN:SM8650"]) == 0
    assert set(files()) == {"in.onnx", "App.ONNX", "App_qnn.bin"}
    assert operators(onnx.load("App.ONNX", "protobuf")) == {"EPContext": 1, "Erf": 1}
    assert b"App_qnn.bin" in files()["App.ONNX"]
    out = capsys.readouterr().out
    for words in (
        "sm8650 (Hexagon v75",
        "onnxruntime-qnn 2.",
        "in the emulator",
        "1 node stays",
        "('App.ONNX', options)",
    ):
        assert words in out


def test_several_models_share_their_weights_and_each_takes_the_data_that_fits(real_chips, capsys):
    save_linear("prefill.onnx", 8, 512)
    save_linear("decode.onnx", 1, 512)
    np.savez("data.npz", x=np.ones((8, 512)))
    assert (
        run(["compile", "prefill.onnx", "decode.onnx", "app", "--on", CHIP, "--input-data", "data.npz", "--json"]) == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert {Path(name).name for name in report["files"]} == {"prefill.onnx", "decode.onnx", "prefill_qnn.bin"}
    assert 1 < Path("app/prefill_qnn.bin").stat().st_size / (512 * 512 * 2) < 1.7
    assert all(40 < model["snr"] < 90 and not model["on_cpu"] for model in report["models"])
    assert "ep.share_ep_contexts" in report["loading"]
    compile(report["loading"], "loading", "exec")


def test_wrong_values_on_the_chip_write_nothing(real_chips):
    model = parse("(float[1,8] x) => (float[1,8] y) { p = Mul(x, x)  y = Sqrt(p) }")
    with pytest.raises(layoutopt.AccuracyError, match=r"output `y` of model1 has \d\.\d dB"):
        layoutopt.compile(model, "app.onnx", on=CHIP, input_data={"x": np.full((1, 8), 2000.0)})
    assert not files()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.onnx a.onnx", "is the input"),
        ("a.onnx b.onnx", "is a model that is not compiled"),
        ("a.onnx b.onnx .", "is the input"),
        ("a.onnx b.onnx c.onnx", "name a folder last"),
        ("a.onnx a.onnx out", "the same name"),
        ("a.onnx no/out.onnx", "does not exist"),
        ("a.onnx data.npz --input-data data.npz", "is an input of this run"),
        ("a.onnx b.onnx out --input-data data.npz", "has no input 'z'"),
        ("free.onnx out.onnx", "--fix-shapes --input-shape x:1,8"),
        ("app.onnx out.onnx", "is compiled"),
        ("a.onnx out.onnx --on openvino", "cannot compile for `openvino`; choose one of"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(arguments, words, real_chips, capsys):
    for name, rows in {"a": 1, "b": 2, "free": "N"}.items():
        save_linear(f"{name}.onnx", rows)
    save_compiled()
    np.savez("data.npz", z=np.ones(1))
    before = files()
    assert run(["compile", "--on", CHIP, *arguments.split()]) == 2
    assert words in capsys.readouterr().err
    assert files() == before


@pytest.mark.parametrize(
    "arguments", ["verify in.onnx app.onnx", "verify app.onnx in.onnx", "optimize app.onnx out.onnx"]
)
def test_a_compiled_model_is_not_called_different_but_refused(arguments, capsys):
    save_linear("in.onnx")
    save_compiled()
    assert run(arguments.split()) == 2
    assert "app.onnx is compiled for a chip" in capsys.readouterr().err


def load_beside_the_binary(workload):
    size = len(workload.model.with_name("app_qnn.bin").read_bytes())
    return Session(lambda: size)


def measure_with(monkeypatch, method):
    runtime = Runtime("device", load_beside_the_binary, method=method, has_profile=True)
    monkeypatch.setattr("layoutopt.api.find_runtime", lambda _: runtime)
    return layoutopt.measure("app.onnx", on="device")


def test_measure_loads_a_compiled_model_beside_its_binary(monkeypatch):
    save_compiled()
    assert measure_with(monkeypatch, "time").tried[0].cost == len(b"code")
    with pytest.raises(layoutopt.UsageError, match="only while it compiles"):
        measure_with(monkeypatch, "estimate")
    Path("app_qnn.bin").unlink()
    with pytest.raises(layoutopt.ModelError, match=r"put 'app_qnn\.bin' beside it"):
        measure_with(monkeypatch, "time")
