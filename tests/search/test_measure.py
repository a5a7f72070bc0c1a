"""`measure` and `optimize --measure`, judged by stand-in runtimes whose answers are known."""

import html
import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import onnx
import onnxruntime
import pytest
from kit import SAMPLES, assert_same, draw_feeds, parse, run, transposes
from search_stand_ins import estimated, flawed

import layoutopt
from layoutopt import api, pipeline
from layoutopt.runtimes.kinds.command import number_in, split
from layoutopt.runtimes.protocol import RunFailure, Runtime
from layoutopt_cli import main

SAMPLE = SAMPLES / "channels_last.onnx"
COUNT = """count=$(grep -ao '".Transpose' "$1" | wc -l)"""
pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-ins are shell scripts")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Runs in an empty folder, and checks that no temporary file is left."""
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    yield folder
    assert not list(folder.iterdir())


def script(body):
    """A runtime that is a script. `$count` is the number of the model's Transposes, 8 for the original."""
    Path("board.sh").write_text(f"{COUNT}\n{body}\n")
    return "command:sh board.sh {model}"


def contest(body, model=SAMPLE, **options):
    result = layoutopt.optimize(model, measure=script(body), **options)
    return result, result.report.measurement


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def test_the_cheapest_is_written_and_its_profile_gives_it_again(capsys, tmp_path):
    flags = ["--measure", script("echo compiling; echo latency: $count ms"), "--save-profile", "best.toml"]
    assert main.run(["optimize", str(SAMPLE), "out.onnx", *flags, "--report", "page.html", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    found = report["measurement"]
    assert (found["before"], found["after"], found["unit"]) == (8, transposes(onnx.load("out.onnx")), "units")
    assert found["after"] == min(row["cost"] for row in found["tried"]) < 8 and report["verified"]
    assert report["file_bytes"]["after"] == (tmp_path / "out.onnx").stat().st_size
    page = (tmp_path / "page.html").read_text()
    assert (
        all(html.escape(row["name"]).replace("`", "") in re.sub("</?code>", "", page) for row in found["tried"])
        and page.count("which was written") == 1
    )
    assert main.run(["optimize", str(SAMPLE), "again.onnx", "--target", "best.toml", "-q"]) == 0
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "out.onnx").read_bytes()


def test_a_runtime_that_favours_the_original_gets_it_back(capsys, tmp_path):
    runtime = script("echo $((100 + (count - 8) * (count - 8)))")
    assert main.run(["optimize", str(SAMPLE), "out.onnx", "--measure", runtime, "--save-profile", "p.toml"]) == 0
    assert "the original is kept" in " ".join(capsys.readouterr().out.split())
    assert onnx.load("out.onnx") == onnx.load(SAMPLE) == layoutopt.optimize(SAMPLE, target="p.toml").model


def test_a_kept_original_has_the_interface_that_was_asked_for():
    result, found = contest("echo 5", input_layouts="nhwc:nchw", target="onnx")
    feeds = draw_feeds(onnx.load(SAMPLE))
    assert found.keeps_the_original and transposes(result.model) == 9
    assert_same(run(result.model, {"image": feeds["image"].transpose(0, 3, 1, 2)}), run(onnx.load(SAMPLE), feeds))


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ("kill -SEGV $$", "killed by signal 11"),
        ("echo no such operator >&2; exit 3", "exits with 3: no such operator"),
        ("echo done", "no number"),
        ("echo $$ > pid; sleep 60", "takes over"),
    ],
)
def test_a_contestant_that_crashes_hangs_or_prints_no_number_is_out(failure, words, tmp_path):
    result, found = contest(f"if [ $count = 8 ]; then echo 8; else {failure}; fi", target="onnx", effort=2)
    assert found.keeps_the_original and result.model == onnx.load(SAMPLE)
    assert words in found.tried[1].problem and found.tried[1].cost is None
    assert not any(is_alive(file.read_text().strip()) for file in tmp_path.glob("pid"))


def test_to_run_where_the_original_does_not_is_a_win():
    result, found = contest("[ $count != 8 ] && echo 500", target="onnx")
    assert (found.before, found.after, transposes(result.model)) == (None, 500, 1)
    assert "whereas the original does not run" in found.summary()


@pytest.mark.parametrize("command", [["optimize", SAMPLE, "out.onnx", "--measure"], ["measure", SAMPLE, "--on"]])
def test_without_any_cost_the_exit_code_is_2(command, capsys, tmp_path):
    assert main.run([*map(str, command), script("echo nan")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "no model gets a cost" in line and "no number" in line and not (tmp_path / "out.onnx").exists()


def test_a_win_that_does_not_repeat_is_none():
    body = "echo >> calls.$count; n=$(wc -l < calls.$count); [ $count != 8 ] && [ $n -le 4 ] && echo $((50 + n))"
    _, found = contest(f"{body} || echo $((100 + (n + count) % 2))", target="onnx")
    assert found.keeps_the_original


def test_identical_results_are_measured_once(tmp_path):
    _, found = contest('cksum < "$1" >> sums; echo $count')
    assert len(set((tmp_path / "sums").read_text().splitlines())) == len(found.tried)
    assert "nchw" not in [row.name for row in found.tried]


def test_a_family_that_the_runtime_dislikes_is_switched_off():
    model = parse(
        """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
        t = Transpose<perm=[0,2,3,1]>(x)  m = MatMul(t, w)  y = Transpose<perm=[0,3,1,2]>(m) }""",
        w=(16, 16),
    )
    assert [form.name for form in layoutopt.explain(model, target="nchw").forms] == ["conv_1x1"]
    result, found = contest('grep -aq Conv "$1" && echo 99 || echo $count', model, target="nchw")
    assert (found.winner, found.after) == (
        'nchw without "a linear layer as a 1x1 Conv"',
        0,
    ) and not result.target.uses("conv_1x1")


def test_a_winner_that_fails_verification_is_out(monkeypatch):
    correct = pipeline.run

    def faulty(source, options):
        outcome = correct(source, options)
        if options.target.optimise:
            next(node for node in outcome.graph.main.nodes if node.op_type == "Relu").op_type = "Abs"
        return outcome

    monkeypatch.setattr(pipeline, "run", faulty)
    result, found = contest("echo $count", target="onnx")
    assert result.model == onnx.load(SAMPLE) and "fails our verification" in found.tried[1].problem


@pytest.mark.parametrize("flaw", ["other values", "on the CPU", "crashes"])
def test_a_cheap_contestant_that_the_runtime_gets_wrong_is_out(flaw, monkeypatch):
    runtime = Runtime("flawed", partial(flawed, flaw), targets=("onnx",))
    monkeypatch.setattr(api, "find_runtime", lambda name: runtime)
    found = layoutopt.optimize(SAMPLE, measure="flawed").report.measurement
    assert found.keeps_the_original and found.tried[0].agrees and flaw in found.tried[1].problem


@pytest.mark.parametrize(
    ("original", "result", "wins"),
    [
        ((100, 0, 1, 0), (50, 0, 1, 0), True),
        ((100, 0, 1, 0), (1, 1, 1, 0), False),
        ((100, 0, 1, 0), (1, 0, 2, 0), False),
        ((100, 0, 1, 0), (1, 0, 1, 1), False),
        ((100, 5, 2, 0), (900, 0, 1, 0), True),
        ((100, 0, 1, 3), (900, 0, 1, 0), False),
    ],
)
def test_what_an_estimate_leaves_out_ranks_before_it_and_allows_no_ratio(original, result, wins, monkeypatch):
    """Each is its cycles, nodes on the CPU, partitions and operators without a cost."""
    runtime = Runtime("chip", partial(estimated, original, result), unit="cycles", method="estimate", targets=("onnx",))
    monkeypatch.setattr(api, "find_runtime", lambda name: runtime)
    found = layoutopt.optimize(SAMPLE, measure="chip").report.measurement
    assert found.keeps_the_original is not wins
    assert found.tried[1].ratio == (0.5 if original[1:] == result[1:] else None)
    assert ("of the original's cost" in found.summary()) == (original[1:] == result[1:])


def test_a_runtime_that_miscomputes_the_original_is_blamed(monkeypatch):
    runtime = Runtime("flawed", partial(flawed, "always other values"), targets=("onnx",))
    monkeypatch.setattr(api, "find_runtime", lambda name: runtime)
    assert "flawed itself miscomputes" in layoutopt.optimize(SAMPLE, measure="flawed").report.measurement.summary()


def test_a_provider_that_takes_no_node_is_an_error():
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("not in this build")
    with pytest.raises(layoutopt.CannotMeasureError, match="AzureExecutionProvider takes none of its nodes"):
        layoutopt.measure(SAMPLE, on="onnxruntime:azure")


def test_measure_has_a_row_for_each_model(capsys):
    layoutopt.optimize(SAMPLE).save("out.onnx")
    onnx.save(parse("(float[2] x) => (float[2] y) { y = vendor.Glow(x) }", domains=["vendor"]), "odd.onnx")
    assert main.run(["measure", str(SAMPLE), "out.onnx", "odd.onnx", "--on", "ONNXRuntime:cpu", "--json"]) == 0
    first, second, odd = json.loads(capsys.readouterr().out)["tried"]
    assert first["ratio"] == 1 and second["ratio"] == second["cost"] / first["cost"] and second["agrees"]
    assert not odd["loads"] and "does not load" in odd["problem"]


@pytest.mark.parametrize("name", ["openvino", "mnn", "opencv", "tract", "qnn:v73"])
def test_an_installed_runtime_gives_a_cost(name):
    if not find_spec({"mnn": "MNN", "opencv": "cv2", "qnn:v73": "onnxruntime_qnn"}.get(name, name)):
        pytest.skip("not installed")
    model = parse("(float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Conv<kernel_shape=[1,1]>(x, w) }", w=(3, 3, 1, 1))
    (row,) = layoutopt.measure([model], on=name, effort=60).tried
    assert row.cost > 0 and (row.agrees, row.on_cpu) == (True, 0 if name == "qnn:v73" else None)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--measure", "tensorrt"], "unknown runtime"),
        (["--measure", "qnn:v99"], "qnn:v73"),
        (["--measure", "onnxruntime:abacus"], "CPUExecutionProvider"),
        (["--measure", "OpenVINO"], 'pip install "layoutopt[openvino]"'),
        (["--measure", "command:echo 1"], "{model}"),
        (["--measure", "command:./absent {model}"], "no program"),
        (["--measure", "command:echo '{model}"], "cannot split"),
        (["--measure", "onnxruntime", "--effort", "0"], "above 0"),
        (["--effort", "5"], "--measure"),
    ],
)
def test_bad_usage_gets_one_line(flags, words, capsys, monkeypatch):
    monkeypatch.setattr("layoutopt.chips.finding.find_spec", lambda module: None)
    assert main.run(["optimize", str(SAMPLE), "out.onnx", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_command_meets_no_shell(tmp_path):
    script('printf "%s\\n" "$2" "$3" > words; echo 1')
    layoutopt.measure(SAMPLE, on="command:sh board.sh {model} '$HOME; touch a' >b")
    assert (tmp_path / "words").read_text() == "$HOME; touch a\n>b\n" and not list(tmp_path.glob("[ab]"))


def test_on_windows_a_command_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert split(r'C:\bin\time.exe "D:\my files\a" {model}') == [r"C:\bin\time.exe", r"D:\my files\a", "{model}"]


def test_the_number_on_a_line():
    assert [number_in(line) for line in ("3", "fp16 took 1.5e2 ms.", "-0.5", "12ms")] == [3, 150, -0.5, 12]
    for line in ("", "inf", "run 3: 4 ms", "1,234"):
        with pytest.raises(RunFailure):
            number_in(line)


def test_sigterm_leaves_no_file_and_no_process(tmp_path):
    command = [sys.executable, "-c", "from layoutopt_cli.main import main; main()", "optimize", SAMPLE, "out.onnx"]
    runtime = script("echo $$ $PPID > pids.new; mv pids.new pids; sleep 60")
    with subprocess.Popen([*command, "--measure", runtime], stderr=subprocess.PIPE) as process:
        while not (tmp_path / "pids").exists() and process.poll() is None:
            time.sleep(0.02)
        process.terminate()
        assert process.wait() == 143 and b"interrupted" in process.stderr.read()
    assert not any(map(is_alive, (tmp_path / "pids").read_text().split()))
    assert {path.name for path in tmp_path.iterdir()} == {"board.sh", "pids", "tmp"}
