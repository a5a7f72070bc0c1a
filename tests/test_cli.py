"""The command: what it prints, where, and its exit codes."""

import json
import logging
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from kit import SAMPLES, parse, transposes

import layoutopt
from layoutopt import pipeline
from layoutopt_cli.main import run

SAMPLE = SAMPLES / "channels_last.onnx"
SYMBOLIC = '(float[N,3,W] "in:0") => (float[N,W,3] y) { y = Transpose<perm=[0,2,1]>("in:0") }'
COMMAND = [sys.executable, "-c", "from layoutopt_cli.main import main; main()"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs in an empty folder, checks the exit code, and gives standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NO_COLOR", raising=False)

    def call(*arguments, code=0):
        got = run(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert got == code, printed
        return printed

    return call


def pretend_terminal(monkeypatch):
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)


def test_the_summary_has_the_gain_and_verbose_adds_the_table(cli):
    out, err = cli("optimize", SAMPLE, "out.onnx")
    assert out.startswith("Gained   Transposes go from 8 to 1") and not err and "\x1b" not in out
    out = cli("optimize", SAMPLE, "out.onnx", "-v").out
    rows = [line.split() for line in out.splitlines()]
    assert ["Transposes", "8", str(transposes(onnx.load("out.onnx")))] in rows
    for words in ("Target onnx: for onnxruntime", "bytes moved", "nodes", "optimal", "largest error", "out.onnx in "):
        assert words in out


def test_the_summary_says_when_a_file_grew_by_a_tenth(cli):
    onnx.save(parse("(float[1,3,4,5] x) => (float[1,3,4,5] y) { y = Conv(x, w) }", w=(3, 3, 1, 1)), "in.onnx")
    assert "The file grows from" in cli("optimize", "in.onnx", "out.onnx", "--target", "nhwc").out
    assert "file grows" not in cli("optimize", "in.onnx", "out.onnx").out


def test_json_is_all_that_is_printed(cli):
    report = json.loads(cli("optimize", SAMPLE, "out.onnx", "--json").out)
    assert report["optimal"] is report["verified"] is True
    assert report["after"]["transposes"] == len(report["remaining"]) < report["before"]["transposes"]
    assert report["after"]["bytes"] < report["before"]["bytes"]
    assert json.loads(cli("explain", SAMPLE, "--json", "--quiet").out)["remaining"] == report["remaining"]
    assert json.loads(cli("verify", SAMPLE, "out.onnx", "--json").out)["agree"] is True


def test_no_verify_and_forward_claim_nothing(cli):
    flags = ("--no-verify", "--strategy", "forward")
    report = json.loads(cli("optimize", SAMPLE, "out.onnx", "--json", *flags).out)
    assert report["verified"] is report["optimal"] is False
    assert "verified" not in cli("optimize", SAMPLE, "out.onnx", *flags).out.lower()


@pytest.mark.parametrize("command", [[], ["optimize"], ["explain"], ["verify"], ["rules"]])
def test_help_has_examples(cli, command):
    assert "Examples:" in cli(*command, "--help").out


def test_help_names_the_runtimes_and_imports_nothing_heavy():
    script = "import sys; from layoutopt_cli.main import run; run(['--help']); assert 'numpy' not in sys.modules"
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(word in out for word in ("onnxruntime", "nchw", "nhwc", "QNN"))


def test_version(cli):
    assert cli("--version").out == f"layoutopt {layoutopt.__version__}\n"


def test_rules_lists_one_operator_or_all(cli):
    assert "ReduceMean" in cli("rules", "ReduceMean").out
    assert "Softmax" in cli("rules").out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["optimise"], "optimise"),
        (["optimize", SAMPLE], "OUTPUT"),
        (["optimize", "absent.onnx", "out.onnx"], "does not exist"),
        (["optimize", "line\nbreak.onnx", "out.onnx"], "does not exist"),
        (["optimize", SAMPLE, "absent/out.onnx"], "folder absent does not exist"),
        (["optimize", SAMPLE, "."], "folder"),
        (["optimize", SAMPLE, ""], "folder"),
        (["optimize", SAMPLE, ".", "--report", "page.html"], "folder"),
        (["optimize", SAMPLE, "x" * 300], "too long"),
        (["optimize", "x" * 300, "out.onnx"], "too long"),
        (["optimize", SAMPLE, "x" * 300 + "/out.onnx"], "xxx"),
        (["explain", SAMPLE, "--report", "."], "folder"),
        (["verify", SAMPLE, SAMPLE, "--trials", "0"], "--trials"),
        (["verify", SAMPLE, SAMPLE, "--rtol", "nan"], "--rtol"),
        (["rules", "Softmaxx"], "Softmax"),
        *(
            (["optimize", SAMPLE, "out.onnx", *flags], words)
            for *flags, words in [
                ("--targt", "--target"),
                ("--target", "npu", "onnx, nchw, nhwc, qnn"),
                ("--strategy", "best", "optimal"),
                ("--quiet", "--verbose", "contradict"),
                ("--report", "out.onnx", "same file"),
                ("--external-data", "--report", "out.onnx.data", "same file"),
                ("--report", "absent/page.html", "does not exist"),
                ("--input-shape", "1,32,32,3", "NAME:1,3,224,224"),
                ("--input-shape", "image:1x32", "whole numbers"),
                ("--input-shape", "image:1,-32,32,3", "negative"),
                ("--input-shape", "image:1,3,32,32", "declared"),
                ("--input-shape", "picture:1,32,32,3", "'image'"),
                ("--input-data", "image:absent.npy", "absent.npy"),
                ("--input-data", "image:" + "x" * 300, "too long"),
                ("--input-data", f"image:{SAMPLE}", "not a .npy file"),
                ("--output-layout", "nchw:nhwc", "`labels`"),
            ]
        ),
    ],
)
def test_bad_usage_exits_2_with_one_line(cli, tmp_path, arguments, words):
    out, err = cli(*arguments, code=2)
    (line,) = err.splitlines()
    assert words in line and not out and not list(tmp_path.iterdir())


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"\x93NUMPY\x01\x00\x04\x00{'a\n"])
def test_damaged_input_data_is_refused(cli, tmp_path, content):
    (tmp_path / "x.npy").write_bytes(content)
    assert "not a .npy file" in cli("explain", SAMPLE, "--input-data", "image:x.npy", code=2).err


def test_shapes_and_data_set_what_is_fed_and_not_what_is_declared(cli):
    model = parse(SYMBOLIC)
    onnx.save(model, "in.onnx")
    np.save("a:b.npy", np.arange(42.0).reshape(2, 3, 7))
    for flags in (("--input-shape", "in:0:2,3,7"), ("--input-data", "in:0:a:b.npy")):
        report = json.loads(cli("optimize", "in.onnx", "out.onnx", "--json", *flags).out)
        assert report["verification"]["outputs"][0]["shape"] == [2, 7, 3]
        assert report["after"]["bytes"] == 42 * 4
        assert onnx.load("out.onnx").graph.input == model.graph.input


def test_writing_over_the_input_takes_force(cli, tmp_path):
    (tmp_path / "in.onnx").write_bytes(SAMPLE.read_bytes())
    assert "--force" in cli("optimize", "in.onnx", "./in.onnx", code=2).err
    cli("explain", "in.onnx", "--report", "in.onnx", code=2)
    assert (tmp_path / "in.onnx").read_bytes() == SAMPLE.read_bytes()
    cli("optimize", "in.onnx", "in.onnx", "--force", "--report", "page.html")
    assert transposes(onnx.load("in.onnx")) < transposes(onnx.load(SAMPLE))


def test_a_mismatch_exits_1_and_writes_nothing(cli, tmp_path, monkeypatch):
    correct = pipeline.run

    def faulty(source, options):
        outcome = correct(source, options)
        next(node for node in outcome.graph.main.nodes if node.op_type == "Relu").op_type = "Abs"
        return outcome

    monkeypatch.setattr(pipeline, "run", faulty)
    out, err = cli("optimize", SAMPLE, "out.onnx", "--report", "page.html", code=1)
    (line,) = err.splitlines()
    assert "differ" in line and "stem_relu" in line
    assert not out and not list(tmp_path.iterdir())


def test_verify_exits_1_if_the_models_differ(cli):
    for name, axis in (("a.onnx", 0), ("b.onnx", 1)):
        onnx.save(parse(f"(float[3,3] x) => (float[3,3] y) {{ y = Softmax<axis={axis}>(x) }}"), name)
    assert "differs" in cli("verify", "a.onnx", "b.onnx", code=1).out
    assert "differ" in cli("verify", "a.onnx", "b.onnx", "--quiet", code=1).err
    assert "Verified" in cli("verify", "a.onnx", "b.onnx", "--atol", "1", "--trials", "3", "--seed", "5").out


def test_ctrl_c_exits_130_and_writes_nothing(cli, tmp_path, monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "run", interrupted)
    assert "interrupted" in cli("optimize", SAMPLE, "out.onnx", code=130).err
    assert not list(tmp_path.iterdir())


def test_quiet_prints_nothing_and_verbose_logs_to_standard_error(cli):
    assert cli("optimize", SAMPLE, "out.onnx", "--quiet") == ("", "")
    out, err = cli("optimize", SAMPLE, "out.onnx", "--verbose", "--json")
    assert json.loads(out)["verified"] and "choosing layouts" in err
    assert logging.getLogger("layoutopt").level == logging.NOTSET


def test_the_library_logs_and_prints_nothing(capfd, caplog):
    with caplog.at_level(logging.INFO, "layoutopt"):
        layoutopt.optimize(SAMPLE)
    assert caplog.records and capfd.readouterr() == ("", "")


def test_colour_is_for_a_terminal_without_no_color(cli, monkeypatch):
    pretend_terminal(monkeypatch)
    monkeypatch.setenv("TERM", "xterm")
    assert "\x1b[" in cli("optimize", SAMPLE, "out.onnx").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert not re.search(r"\x1b\[[\d;]*m", "".join(cli("optimize", SAMPLE, "out.onnx")))


def test_progress_shows_on_a_terminal_only(cli, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert not cli("optimize", SAMPLE, "out.onnx").err
    pretend_terminal(monkeypatch)
    assert not cli("optimize", SAMPLE, "out.onnx", "--quiet").err
    err = cli("optimize", SAMPLE, "out.onnx").err
    assert "0:00:0" in err and err.endswith("\x1b[2K")  # the line is erased at the end


def test_names_are_text_whatever_they_hold(cli, monkeypatch):
    name = "a\x1b[2J\x07\r\n\x9b\u202e<b>%s{0}"
    model = parse(SYMBOLIC)
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    model.graph.output[0].name = model.graph.node[0].output[0] = name * 2
    onnx.save(model, "in.onnx")
    pretend_terminal(monkeypatch)
    monkeypatch.setenv("NO_COLOR", "1")
    for printed in (
        cli("optimize", "in.onnx", "out.onnx", "--verbose"),
        cli("explain", "in.onnx", "--verbose"),
        cli("verify", "in.onnx", "out.onnx", "--verbose"),
        cli("explain", "in.onnx", "--verbose", "--input-layout", "other:abc:cab", code=2),
    ):
        assert "a\\x1b[2J" in "".join(printed) and "".join(printed).replace("\n", "").isprintable()
    assert json.loads(cli("explain", "in.onnx", "--json").out)["remaining"][0]["tensor"] == name


def test_another_process_writes_the_same_bytes_even_with_an_ascii_terminal(cli, tmp_path):
    flags = ["optimize", str(SAMPLES / "attention.onnx"), "--target", "nchw"]
    cli(*flags, "here.onnx")
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, *flags, "там.onnx"], env=environment, capture_output=True, check=True)
    assert not done.stderr and (tmp_path / "там.onnx").read_bytes() == (tmp_path / "here.onnx").read_bytes()


def test_a_closed_pipe_is_not_taken_for_a_mismatch():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "verify", SAMPLE, SAMPLE], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("module", ["click", "numpy", "onnxruntime"])
def test_ctrl_c_during_an_import_gives_one_line(module, tmp_path):
    script = f"""
import signal, sys
class Finder:
    def find_spec(self, name, *others):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise SystemError("as a compiled library would")
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Finder())
{COMMAND[-1]}"""
    done = subprocess.run([*COMMAND[:-1], script, "optimize", SAMPLE, "out.onnx"], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.split(b";")[0]) == (130, b"layoutopt: interrupted")
    assert not list(tmp_path.iterdir())
