"""A program of the user's, which prints what a model costs."""

import math
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from layoutopt.errors import UsageError
from layoutopt.runtimes.protocol import Job, RunFailure

PLACEHOLDER = "{model}"
_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\d.]*\d)")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TAIL_BYTES = 1 << 16


def split(line: str) -> list[str]:
    """Into words, by a shell's rules for quotes. Nothing else of a shell applies."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise UsageError(f"cannot split the command `{line}` into words: {str(error).lower()}") from None
    if not any(PLACEHOLDER in word.lower() for word in words[1:]):
        raise UsageError(f"the command `{line}` is not told the model; write command:PROGRAM ARG... {PLACEHOLDER}")
    if not shutil.which(words[0]):
        raise UsageError(f"`{words[0]}` is no program that can be run; check its path and its permissions")
    return words


@dataclass(frozen=True)
class Command:
    words: list[str]
    folder: Path
    """Where the user is, as the words may hold relative paths."""
    job: Job
    placement = None

    def run(self) -> None:
        return None

    def cost(self) -> float:
        words = [re.sub(PLACEHOLDER, lambda _: str(self.job.model), word, flags=re.IGNORECASE) for word in self.words]
        # Not pipes, which stay open for as long as anything lives that the program has started.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            status = subprocess.call(words, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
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
