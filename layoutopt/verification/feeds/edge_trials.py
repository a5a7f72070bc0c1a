"""Runs the first model at the edges of its free sizes, and keeps the trials that it accepts."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace

from layoutopt.interface import ports
from layoutopt.runtimes.reference import CrashError, RunError
from layoutopt.verification.feeds.draws import Draw, Style
from layoutopt.verification.feeds.sizes import Sizer
from layoutopt.verification.feeds.trials import Trial
from layoutopt.verification.running.runner import Runner
from layoutopt.verification.running.versions import misreads_empty_tensors

log = logging.getLogger(__name__)

# The work of all attempts, in nodes. So many weights, or elements of the inputs, count as one node.
_WORK, _WEIGHTS, _ELEMENTS = 60_000, 5_000, 20
_LEAST_ATTEMPTS, _MOST_ATTEMPTS = 8, 200
_MOST_CRASHES = 3  # each takes a new process
_MOST_BYTES_KEPT = 2**28


def edge_trials(session: Runner, sizer: Sizer, first: Draw) -> list[Trial]:
    """`session` must be in a child process. `first` is a draw on which it runs."""
    trials, crashes, room, attempts = [], 0, _MOST_BYTES_KEPT, _attempts(first)
    for number, shapes in enumerate(sizer.edge_choices(dict(first.shapes), first.seed)):
        if not attempts or room < 0 or crashes >= 2 * _MOST_CRASHES:
            break
        if (crashes >= _MOST_CRASHES or misreads_empty_tensors()) and any(0 in shape for shape in shapes.values()):
            continue
        attempts -= 1
        for draw in _draws(replace(first, shapes=shapes, override=False), number):
            try:
                trials.append(Trial(draw, session.run(draw.feeds())))
            except RunError as error:
                log.debug("inputs of shapes %s do not run: %s", shapes, error)
                if not isinstance(error, CrashError):
                    continue
                crashes += 1
            else:
                room -= sum(array.nbytes for array in ports.arrays_in(list(trials[-1].outputs.values())))
            break
    return trials


def _draws(tame: Draw, number: int) -> Iterator[Draw]:
    """New values first. An empty tensor takes parameters that a full one refuses, so wide ones get another chance."""
    yield replace(tame, number=2 * number + 2, style=Style.WIDE if _has_parameters(tame) else tame.style)
    if _has_parameters(tame):
        yield tame


def _has_parameters(draw: Draw) -> bool:
    return any(len(shape) < 2 for name, shape in draw.shapes.items() if name not in draw.data)


def _attempts(draw: Draw) -> int:
    weights = sum(math.prod(tensor.dims) for tensor in draw.program.initializers.values())
    elements = sum(map(math.prod, draw.shapes.values()))
    work = 1 + len(draw.program.nodes) + weights // _WEIGHTS + elements // _ELEMENTS
    return min(max(_WORK // work, _LEAST_ATTEMPTS), _MOST_ATTEMPTS)
