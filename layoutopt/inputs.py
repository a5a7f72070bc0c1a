"""The files that a run reads beside its model, which no output may replace unasked."""

import os
from pathlib import Path

from layoutopt.runtimes.kinds.command import split
from layoutopt.targets.target import BUILT_IN


def other_inputs(target: object = None, *samples: object, runtime: str | None = None) -> frozenset[Path]:
    """A profile, samples, and what a command to measure with names."""
    is_built_in = isinstance(target, str) and target.lower() in BUILT_IN
    kind, _, line = (runtime or "").partition(":")
    given = [None if is_built_in else target, *samples, *(split(line) if kind.strip().lower() == "command" else ())]
    paths = [Path(name).absolute() for name in given if isinstance(name, str | os.PathLike)]
    for folder in samples:
        if isinstance(folder, str | os.PathLike) and os.path.isdir(folder):  # noqa: PTH112  # never raises
            paths += Path(folder).absolute().glob("*.[nN][pP][zZ]")
    return frozenset(paths)
