"""The commands of the recipes as they are written, on small models of the same shapes, down to the emulator."""

import json
import re
import shlex
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models
from kit import parse

from layoutopt_cli.main import run

DOCS = Path(__file__).parent.parent / "docs"
PAGE = (DOCS / "recipes.md").read_text("utf-8")
RNG = np.random.default_rng


@pytest.fixture
def follow(real_chips, tmp_path, monkeypatch, capsys):
    """Saves the model where the first command reads it, and gives what the last one reports."""
    monkeypatch.chdir(tmp_path)

    def commands(heading, model):
        lines = [shlex.split(line) for line in re.findall(r"^layoutopt (.*)", section(heading), re.MULTILINE)]
        Path(lines[0][1]).parent.mkdir(parents=True, exist_ok=True)
        onnx.save(model, lines[0][1])
        for line in lines:
            capsys.readouterr()
            assert run([*line, "--json"]) == 0, capsys.readouterr().err
        report = json.loads(capsys.readouterr().out)
        assert all(model["snr"] > 30 and model["partitions"] == 1 for model in report["models"])
        return report

    return commands


def section(heading):
    return PAGE.partition(f"## {heading}")[2].partition("\n## ")[0]


def test_a_quantised_encoder(follow):
    np.savez("samples.npz", input_ids=RNG(0).integers(0, 50, (5, 1, 128)))
    assert list(follow("A text encoder", small_models.encoder())["files"]) == ["app.onnx", "app_qnn.bin"]


def test_the_tutorial(real_chips, tmp_path, monkeypatch, capsys):
    """On the graph that its PyTorch model exports to."""
    monkeypatch.chdir(tmp_path)
    text = """(float[1,3,224,224] image) => (float[1,10] y) { a = Conv<strides=[4,4], pads=[3,3,3,3]>(image, first)
        g = Gelu(a)  b = Conv<pads=[1,1,1,1]>(g, second)  p = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(b)
        m = GlobalAveragePool(p)  f = Flatten(m)  y = Gemm<transB=1>(f, last) }"""
    onnx.save(parse(text, 20, first=(32, 3, 7, 7), second=(64, 32, 3, 3), last=(10, 64)), "model.onnx")
    np.savez("samples.npz", image=RNG(0).random((3, 1, 3, 224, 224), np.float32))
    for line in re.findall(r"^layoutopt (.*--.*)", (DOCS / "tutorial.md").read_text("utf-8"), re.MULTILINE):
        assert run(shlex.split(line)) == 0, capsys.readouterr().err
    assert re.match(r"Gained +On qnn:sm8650, the compiler estimates", capsys.readouterr().out)
    assert all(Path(name).exists() for name in ("page.html", "small.onnx", "app.onnx", "app_qnn.bin"))


def test_a_voice(follow):
    np.savez("sentence.npz", text=RNG(0).standard_normal((1, 8, 70)))
    assert follow("A voice", small_models.voice(width=256, taps=101))["models"][0]["on_cpu"] == 0
    exec(re.findall(r"```python\n(.*?)```", section("A voice"), re.DOTALL)[-1].replace('"output"', '"sound"'), {})
    with wave.open("sentence.wav") as file:
        assert file.getnframes() >= 70 * 4 * 4


def test_a_language_model(follow):
    Path("samples").mkdir()
    for name, tokens in {"prefill": 4, "decode": 1}.items():
        np.savez(f"samples/{name}.npz", ids=RNG(0).integers(0, 50, (1, tokens)), past=RNG(1).normal(size=(1, 8, 256)))
    report = follow("A language model", small_models.language_model())
    assert report["shares_weights"] and [Path(name).suffix for name in report["files"]] == [".onnx", ".onnx", ".bin"]
