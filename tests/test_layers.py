"""Imports point one way: up the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

import layoutopt

ROOT = Path(__file__).parent.parent
FOLDERS = re.findall(r"^\|[^|]*\| `(\w+)/` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)


def imports_in(text):
    """What is imported from the top of the package, however that is spelled."""
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("layoutopt.")}


def imported_by(folder):
    return {name for path in (ROOT / folder).rglob("*.py") for name in imports_in(path.read_text(encoding="utf-8"))}


def folders_behind(name):
    """A module at the top of the package stands for the folders that it imports."""
    module = ROOT / "layoutopt" / f"{name}.py"
    if not module.exists():
        return {name}
    return set().union(*map(folders_behind, imports_in(module.read_text(encoding="utf-8"))))


def test_every_spelling_of_an_import_is_seen():
    text = "import os, layoutopt.a.x\nfrom layoutopt.b import x\nfrom layoutopt import (c, d as x)"
    assert imports_in(text) == {"a", "b", "c", "d"}


def test_the_table_has_every_folder():
    assert sorted(FOLDERS) == sorted(path.parent.name for path in ROOT.glob("layoutopt/*/__init__.py"))


def test_a_folder_imports_only_from_those_above_it():
    for place, folder in enumerate(FOLDERS):
        for name in imported_by(f"layoutopt/{folder}"):
            assert folders_behind(name) <= set(FOLDERS[: place + 1]), (folder, name)


def test_the_command_line_uses_only_the_public_api():
    assert imported_by("cli") <= {*layoutopt.__all__, "__version__"}


def test_only_its_own_folder_names_a_vendor():
    """A law's example may borrow a chip's table of operators."""
    words = re.compile(r"(?<!base=)(qualcomm|qnn|hexagon|snapdragon|rockchip|rknn|rk35)", re.IGNORECASE)
    chips = ROOT / "layoutopt" / "chips"
    sources = [
        path for top in ("layoutopt", "cli") for path in (ROOT / top).rglob("*") if path.suffix in (".py", ".toml")
    ]
    assert [path for path in sources if chips not in path.parents[1:] and words.search(path.read_text("utf-8"))] == []
