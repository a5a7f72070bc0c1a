"""Spells a model's names in the commands that we suggest, so that a shell takes them as text."""

import re
import shlex
import subprocess
import sys

_BARE = re.compile(r"[\w.,/:+-]+", re.ASCII)
_ACTIVE_IN_QUOTES = re.compile(r'["$`\\!%“”„]')  # in sh, cmd or PowerShell


def quoted(word: str) -> str:
    """In double quotes, which all shells know. Only where those protect too little, as this system's shell needs it."""
    if _BARE.fullmatch(word):
        return word
    if word.isprintable() and not _ACTIVE_IN_QUOTES.search(word):
        return f'"{word}"'
    if sys.platform == "win32":
        return re.sub(r'[()%!^"<>&|]', r"^\g<0>", subprocess.list2cmdline([word]))
    return shlex.quote(word)
