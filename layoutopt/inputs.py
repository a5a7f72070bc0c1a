"""What a run reads: its model, and the files beside it, which no output may replace unasked."""

import logging
import os
from dataclasses import replace
from pathlib import Path

from layoutopt import files
from layoutopt.domains.ops.definitions import add_definitions
from layoutopt.files import ModelLike, Source
from layoutopt.files.compiled import refuse_compiled
from layoutopt.runtimes.kinds.command import split
from layoutopt.targets.target import BUILT_IN

log = logging.getLogger(__name__)


def load(model: ModelLike, others: frozenset[Path] = frozenset(), *, may_be_compiled: bool = False) -> Source:
    log.info("loading the model")
    source = replace(files.load(model), other_inputs=others)
    if not may_be_compiled:
        refuse_compiled(source)
    add_definitions(source.proto)
    return source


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
