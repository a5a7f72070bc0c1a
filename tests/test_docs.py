import re
import runpy
import shlex
import shutil
from pathlib import Path

import onnx
import pytest
from kit import SAMPLES

from layoutopt.rules import registry
from layoutopt.rules.catalogue import WITHOUT_RULE
from layoutopt_cli.main import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "RULES", dict(registry.RULES))


def test_the_page_of_operators_is_what_the_rules_generate():
    generator = runpy.run_path(str(ROOT / "docs" / "build_operators.py"))
    assert generator["PAGE"].read_text() == generator["render"]()


def test_every_standard_operator_has_a_rule_or_a_reason():
    known = [s for s in onnx.defs.get_all_schemas_with_history() if s.since_version <= registry.NEWEST_OPSET]
    standard = {schema.name for schema in known if not schema.domain}
    assert standard - registry.RULES.keys() - WITHOUT_RULE.keys() == set()
    assert not registry.RULES.keys() & WITHOUT_RULE.keys()


def test_the_readme_commands_run(checkout):
    lines = [line for block in blocks(PAGES[0], "sh") for line in re.split(r"\n| && ", block)]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("layoutopt ")]
    assert len(commands) > 3
    assert [run(command) for command in commands] == [0] * len(commands)


@pytest.mark.parametrize("name", ["README.md", "docs/targets.md", "docs/reference.md"])
def test_the_python_examples_run(name, checkout):
    examples = blocks(ROOT / name, "python")
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
