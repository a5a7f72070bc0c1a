"""Sizes that depend on data: what is said of them, where `split` cuts, and the stages that it writes."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from kit import assert_same, draw_feeds, operators, parse, run
from small_models import detector, voice

import layoutopt
from layoutopt_cli import main

TEXT = {"text": np.random.default_rng(0).standard_normal((1, 8, 12)).astype("f")}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(ports):
    return [port.name for port in ports]


def quiet_voice():
    model = voice()
    (dice,) = (node for node in model.graph.node if node.name == "dice")
    dice.op_type = "Sin"
    return model


def test_the_forecast_counts_all_behind_the_node_at_which_sizes_start_to_depend_on_data(capsys):
    onnx.save(voice(), "voice.onnx")
    arguments = [
        "optimize",
        "voice.onnx",
        "out.onnx",
        "--target",
        "qnn",
        "--fix-shapes",
        "--input-shape",
        "text:1,8,12",
    ]
    assert main.run([*arguments, "--no-verify"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "depend on data, from Range `frames` on" in out and out.endswith("layoutopt split voice.onnx stages/")
    report = layoutopt.explain("voice.onnx", target="qnn", fix_shapes=True, input_data=TEXT)
    (behind,) = report.refused_by_kind()
    assert behind[0].name == "frames"
    assert {"sound", "wide", "dice"} <= {node.name for node in behind}
    assert not {"hidden", "ends"} & {node.name for node in behind}


def test_the_compiler_agrees_with_the_forecast_and_is_not_asked_to_fix_shapes(real_chips):
    result = layoutopt.optimize(voice(), target="qnn", fix_shapes=True, input_data=TEXT, verify=False)
    (reading,) = layoutopt.measure(result.model, on="qnn:v73").tried
    assert len(result.report.refused) == pytest.approx(reading.on_cpu, rel=0.1)
    assert not any("--fix-shapes" in node.advice for node in reading.refused)


def test_the_forecast_counts_once_what_the_runtime_merges():
    model = parse("""(float[4] x) => (int64[1,N] y) {
        a = NonZero(x)  b = NonZero(x)  c = Neg(a)  d = Neg(b)  y = Add(c, d) }""")
    refused = layoutopt.optimize(model, target="qnn", verify=False).report.refused
    assert [node.op_type for node in refused] == ["NonZero", "Neg", "Add"]


def test_sizes_that_come_from_other_sizes_do_not_depend_on_data():
    model = parse("(float[N,4] x) => (int64[1,M] y) { s = Shape(x)  c = ConstantOfShape(s)  y = NonZero(c) }")
    with pytest.raises(layoutopt.UsageError, match="needs no stages"):
        layoutopt.split(model, "stages")
    assert not Path("stages").exists()


def test_a_small_encoder_joins_the_cpu_and_the_vocoder_can_be_fixed():
    chain = layoutopt.split(voice(), "stages", input_data=TEXT, input_shapes={"text": (1, 8, 12)})
    assert [stage.device for stage in chain.stages] == ["cpu", "npu"]
    assert chain.stages[0].why == "sizes depend on data from Range `frames` on"
    assert layoutopt.Chain.load("stages") == chain
    for stage in chain.stages:
        onnx.checker.check_model(chain.folder / stage.file, full_check=True)
    assert all(port.type == "float32" for port in chain.stages[1].inputs)  # the Reshape's size is computed anew
    fixed = layoutopt.optimize("stages/stage2.onnx", target="qnn", fix_shapes=True, input_data="stages/stage2.samples")
    assert not fixed.report.refused


def test_a_detector_ends_on_the_cpu_behind_one_tensor():
    model = detector()
    chain = layoutopt.split(model, "stages")
    assert [(stage.device, len(stage.inputs)) for stage in chain.stages] == [("npu", 1), ("cpu", 1)]
    feeds = draw_feeds(model, seed=5)
    assert_same(list(chain.run(feeds).values()), run(model, feeds))


def test_noise_comes_first_even_beside_a_layer_that_does_not_need_it():
    text = "(float[4,4] x) => (float[4,4] y) { a = MatMul(x, w)  n = RandomNormal<shape=[4,4]>()  b = MatMul(n, w)  y = Add(a, b) }"
    chain = layoutopt.split(parse(text, w=(4, 4)), "stages")
    assert [stage.device for stage in chain.stages] == ["cpu", "npu"]
    assert operators(onnx.load("stages/stage1.onnx")) == {"RandomNormal": 1}


def test_a_cut_leaves_a_quantised_group_whole():
    text = """(float[4,4] x) => (int64[2,N] y) {
        m = MatMul(x, w)  q = QuantizeLinear(m, step)  d = DequantizeLinear(q, step)  y = NonZero(d) }"""
    chain = layoutopt.split(parse(text, w=(4, 4), step=np.float32(0.1)), "stages")
    assert names(chain.stages[1].inputs) == ["q"]


def test_cuts_by_hand_pass_on_all_that_later_stages_read_even_in_a_branch():
    text = """(float[N,4] x, bool c) => (float[N,4] y, float[N,4] a, float[N,4] x) {
        a = MatMul(x, w)  b = Relu(a)  side = Neg(x)  d = Add(b, side)
        y = If<then_branch = t () => (float[N,4] p) { p = Add(d, a) }, else_branch = e () => (float[N,4] q) { q = MatMul(d, w) }>(c) }"""
    model = parse(text, w=(4, 4))
    chain = layoutopt.split(model, "stages", at=["d", "b", "side"])
    assert [names(stage.inputs) for stage in chain.stages] == [["x"], ["b", "side"], ["c", "a", "d"]]
    assert chain.stages[1].free_sizes == ["N"]
    for choice in (False, True):
        feeds = draw_feeds(model) | {"c": np.array(choice)}
        assert_same(list(chain.run(feeds).values()), run(model, feeds))


@pytest.mark.parametrize("phonemes", [4, 5, 12, 31])
def test_joined_chunks_give_the_sound_of_the_whole(phonemes):
    model = quiet_voice()
    chain = layoutopt.split(model, "stages", input_data=TEXT, at="latent", chunk=16)
    chunks = chain.stages[1].chunks
    assert (chunks.overlap, chunks.output_steps, chunks.input_axes["latent"]) == (3, {"sound": 4}, 2)
    assert {np.load(chain.folder / name)["latent"].shape for name in chain.stages[1].samples} == {(1, 8, 16)}
    feeds = {"text": np.random.default_rng(1).standard_normal((1, 8, phonemes)).astype("f")}
    assert_same([layoutopt.Chain.load("stages").run(feeds)["sound"]], run(model, feeds))


def test_an_input_shorter_than_a_chunk_differs_only_at_its_end():
    model, feeds = quiet_voice(), {"text": TEXT["text"][..., :2]}
    got, (want,) = layoutopt.split(model, "stages", input_data=TEXT, chunk=32).run(feeds)["sound"], run(model, feeds)
    assert got.shape == want.shape
    assert_same([got[..., :-12]], [want[..., :-12]])


def test_a_stage_that_looks_at_all_steps_gets_no_chunks():
    model = parse("(float[1,2,T] x) => (float[1,2,T] y) { a = Relu(x)  b = Conv(a, w)  y = Softmax(b) }", w=(2, 2, 1))
    with pytest.raises(layoutopt.UsageError, match="steps that are further away"):
        layoutopt.split(model, "stages", at="a", chunk=16)


def test_stages_that_differ_from_the_whole_are_not_written(monkeypatch):
    def spoil(flow, groups, write=layoutopt.shipping.splitting.stage_graphs):
        next(node for node in flow.needs if node.is_a("Sigmoid")).op_type = "Tanh"
        return write(flow, groups)

    monkeypatch.setattr("layoutopt.shipping.splitting.stage_graphs", spoil)
    with pytest.raises(layoutopt.MismatchError, match="another `kept`"):
        layoutopt.split(detector(), "stages")
    assert not Path("stages").exists()


def test_a_second_split_leaves_no_sample_of_the_first_and_replaces_no_input(capsys):
    onnx.save(detector(), "in.onnx")
    np.savez("three.npz", image=np.ones((3, 1, 3, 16, 16)))
    assert main.run(["split", "in.onnx", "stages", "--input-data", "three.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(Path("stages/manifest.json").read_text())
    assert len(list(Path("stages/stage2.samples").iterdir())) == 3
    for arguments in (
        "stages/stage1.onnx stages --at features",
        "in.onnx stages --input-data stages/stage1.samples",
        "in.onnx stages --input-data stages/stage1.samples/0.npz",
    ):
        assert main.run(["split", *arguments.split()]) == 2
        assert "input" in capsys.readouterr().err
    assert main.run(["split", "in.onnx", "stages"]) == 0
    assert "Next: layoutopt optimize stages/stage1.onnx" in capsys.readouterr().out.replace("\\", "/")
    assert [path.name for path in Path("stages/stage2.samples").iterdir()] == ["0.npz"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("stages --at Features", "the nearest is `features`"),
        ("stages --at kept", "nothing is computed behind"),
        ("stages --chunk 0", "above 0"),
        ("stages --chunk 8", "no stage for the NPU has a free size"),
        ("in.onnx", "is a file"),
        ("no/stages", "does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(arguments, words, capsys):
    onnx.save(detector(), "in.onnx")
    assert main.run(["split", "in.onnx", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["in.onnx"]
