import re
import runpy
import shlex
import shutil
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import examples
import numpy as np
import onnx
import pytest
import test_laws
from kit import SAMPLES, attribute, operators, optimise, parse

from layoutopt import Target
from layoutopt.rules import registry
from layoutopt.rules.catalogue import WITHOUT_RULE
from layoutopt.targets.forms import FORMS, SWITCHES
from layoutopt_cli.main import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "models")
    monkeypatch.chdir(tmp_path)


def test_the_generated_pages_are_what_the_code_generates():
    generator = runpy.run_path(str(ROOT / "docs" / "build_operators.py"))
    for page, render in generator["PAGES"].items():
        assert page.read_text() == render()


def test_the_readmes_picture_is_true():
    model = parse(
        """(float[1,32,48,16] x) => (int64[1,48] y) { t = Transpose<perm=[0,3,1,2]>(x)
        r = ReduceMax<axes=[2], keepdims=0>(t)  g = Gather<axis=1>(r, picks)  y = ArgMax<axis=1, keepdims=0>(g) }""",
        13,
        picks=np.array([3, 1, 4]),
    )
    result = optimise(model, left=0, target="nchw")
    drawn = [
        tuple(text.text for text in box[1:]) for box in ElementTree.parse(ROOT / "docs" / "idea.svg").findall("{*}g")
    ]
    real = [
        (node.op_type, f"{node.attribute[0].name}={attribute(node, node.attribute[0].name)}".replace(" ", ""))
        for node in (*model.graph.node, *result.graph.node)
    ]
    assert [box for box in drawn if box[0] != "input"] == real


def example(heading):
    text = (ROOT / "docs" / "architecture.md").read_text().partition(f"## {heading}")[2]
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


def offer(form, monkeypatch):
    for table in (FORMS, SWITCHES):
        monkeypatch.setitem(table, form.name, form)


def test_the_example_of_a_layout_law_works(monkeypatch):
    law = example("Adding a law that depends on the layout")["SPELLED_OUT_SOFTMAX"]
    monkeypatch.setattr("layoutopt.choice.repertoire.LAYOUT_LAWS", [law])
    offer(law.form, monkeypatch)
    model = parse("""(float[2,3,4] x) => (float[2,3,4] y) {
        t = Transpose<perm=[0,2,1]>(x)  s = Softmax(t)  y = Transpose<perm=[0,2,1]>(s) }""")
    target = Target.load("nchw", forms={"spelled_out_softmax": True}, costs={"spelled_out_softmax": -1})
    assert "Softmax" not in operators(optimise(model, left=0, target=target))


def test_the_example_of_a_law_works(monkeypatch):
    law = example("Adding a law\n")["bias_into_gemm"]
    offer(law.form, monkeypatch)
    monkeypatch.setattr(test_laws, "LAWS", [law])
    test_laws.test_a_mutant_is_left_alone_or_gives_the_same_values(law, *law.examples, monkeypatch)
    model = examples.read(*law.examples).model()
    assert operators(optimise(model, target=Target.load("onnx", forms={"bias_into_gemm": True}))) == {"Gemm": 1}


def test_every_standard_operator_has_a_rule_or_a_reason():
    known = [s for s in onnx.defs.get_all_schemas_with_history() if s.since_version <= registry.NEWEST_OPSET]
    standard = {schema.name for schema in known if not schema.domain}
    assert standard - registry.RULES.keys() - WITHOUT_RULE.keys() == set()
    assert not registry.RULES.keys() & WITHOUT_RULE.keys()


def test_the_readme_commands_run(checkout):
    lines = [line for block in blocks(PAGES[0], "sh") for line in re.split(r"\n| && ", block)]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("layoutopt ")]
    commands = [command for command in commands if "qnn:sm8650" not in command or find_spec("onnxruntime_qnn")]
    assert len(commands) > 3
    assert [run(command) for command in commands] == [0] * len(commands)


def test_the_readme_shows_what_its_first_command_prints(checkout, capsys):
    run(["optimize", "models/channels_last.onnx", "out.onnx"])
    printed, shown = (re.sub(r"in \S+ s", "", text) for text in (capsys.readouterr().out, *blocks(PAGES[0], "text")))
    assert printed == shown


@pytest.mark.parametrize("name", ["README.md", "docs/targets.md", "docs/reference.md"])
def test_the_python_examples_run(name, checkout):
    programs = blocks(ROOT / name, "python")
    assert programs
    for program in programs:
        exec(program, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
