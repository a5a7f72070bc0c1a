"""A program of the user's, which prints what a model costs."""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from layoutopt.errors import UsageError
from layoutopt.runtimes.protocol import RunFailure, Runtime, Session, Workload

PLACEHOLDER = "{model}"
SPELLINGS = ("command:PROGRAM ARG... {model}",)
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.]*\d)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TAIL_BYTES = 1 << 16


def runtime(line: str) -> Runtime:
    words = split(line)
    if not any(PLACEHOLDER in word.lower() for word in words[1:]):
        raise UsageError(f'the command `{line}` is not told the model; write "{SPELLINGS[0]}"')
    if not shutil.which(words[0]):
        raise UsageError(f"`{words[0]}` is no program that can be run; check its path and its permissions")
    load = partial(_load, words, Path.cwd())  # the words may hold relative paths
    return Runtime(f"command:{line}", load, unit="units", method="command", targets=(*Runtime.targets, "nhwc"))


def split(line: str) -> list[str]:
    """Into words, by a shell's rules for quotes. On Windows, a backslash is part of a path."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", "" if sys.platform == "win32" else "\\"
    try:
        return list(words)
    except ValueError as error:
        raise UsageError(f"cannot split the command `{line}` into words: {str(error).lower()}") from None


def _load(words: list[str], folder: Path, workload: Workload) -> Session:
    words = [re.sub(PLACEHOLDER, lambda _: str(workload.model), word, flags=re.IGNORECASE) for word in words]
    return Session(partial(_cost, words, folder))


def _cost(words: list[str], folder: Path) -> float:
    # Not pipes, which stay open for as long as anything lives that the program has started.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        status = subprocess.call(words, cwd=folder, stdout=out, stderr=err)
        line, complaint = _last_line(out), _last_line(err)
    if status:
        ending = f"exits with {status}" if status > 0 else f"is killed by signal {-status}"
        raise RunFailure(": ".join(filter(None, ["does not run", f"the command {ending}", complaint or line])))
    return number_in(line)


def number_in(line: str) -> float:
    """It may stand among words, as in `latency: 3.5 ms`."""
    numbers = list(map(float, _NUMBER.findall(line)))
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        found = "several numbers" if len(numbers) > 1 else "no number"
        raise RunFailure(f"has no cost: the command prints {found} on its last line, {line!r}")
    return numbers[0]


def _last_line(stream: IO[bytes]) -> str:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
    lines = _COLOUR.sub("", stream.read().decode("utf-8-sig", "replace")).strip().splitlines()
    return lines[-1].strip() if lines else ""
