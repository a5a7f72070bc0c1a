"""Imports point one way: up the table in docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
FOLDERS = re.findall(r"^\|[^|]*\| `(\w+)/` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)


def imported_by(folder):
    text = "".join(path.read_text() for path in (ROOT / folder).rglob("*.py"))
    return set(re.findall(r"(?:from|import) layoutopt\.(\w+)", text))


def test_the_table_has_every_folder():
    assert sorted(FOLDERS) == sorted(path.parent.name for path in ROOT.glob("layoutopt/*/__init__.py"))


def test_a_folder_imports_only_from_those_above_it():
    for place, folder in enumerate(FOLDERS):
        assert imported_by(f"layoutopt/{folder}") & set(FOLDERS[place + 1 :]) == set(), folder


def test_the_command_line_uses_only_the_public_api():
    assert imported_by("cli") == set()
