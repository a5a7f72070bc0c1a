"""Finds inputs on which the first model runs, and keeps what it answers."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from layoutopt.errors import CannotVerifyError
from layoutopt.interface import ports
from layoutopt.interface.ports import Values
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds.draws import Draw, Style
from layoutopt.verification.feeds.refusals import refusal
from layoutopt.verification.feeds.sizes import Shapes, Sizer
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.runner import Runner
from layoutopt.verification.settings import Settings

log = logging.getLogger(__name__)

# A search gives up when it is past both. Those that succeed take a few attempts, or quick ones.
_LEAST_ATTEMPTS, _SEARCH_SECONDS = 32, 4


@dataclass(frozen=True)
class Trial:
    draw: Draw
    outputs: Values

    def other_feeds(self) -> Values | None:
        """Other values of the same shapes, to see what moves with them. None if the user gave all there is."""
        is_given = self.draw.shapes.keys() <= self.draw.data.keys()
        return None if is_given else replace(self.draw, number=self.draw.number + 1).feeds()


@dataclass(frozen=True)
class Reference:
    """`others` are what the first trial's outputs become on other values of the same shapes."""

    trials: list[Trial]
    others: list[Values]
    notes: list[str]
    sizer: Sizer
    session: Runner | None
    """The loaded model, if it was asked for."""


def run_reference(program: Program, settings: Settings, keep_session: bool = False) -> Reference:
    """Raises LoadError if the model does not load, and CannotVerifyError if no inputs are found on which it runs."""
    for name, kind in program.inputs.items():
        if not ports.tensor_type(kind).elem_type:
            raise CannotVerifyError(f"input {name!r} is of a type that cannot be fed; pass --no-verify to go without")
    given = settings.interface.sample_shapes
    ranks = {name: len(vector) for name, vector in settings.interface.input_vectors.items()}
    sizer = Sizer(program, given, settings.interface.pinned_inputs, ranks)
    choices = sizer.first_choices()
    smallest = next(choices)  # refuses what is too large before the weights are loaded
    search = _Search(program, settings)
    trials = [search.trial(0, chain([smallest], choices))]
    first = dict(trials[0].draw.shapes)
    for number in range(1, settings.trials):
        sizes = sizer.second_choices(first) if number == 1 else [dict(trials[number % 2].draw.shapes)]
        trials.append(search.trial(number, chain(sizes, [first]), fallback=trials[0]))
    notes = []
    if all(trial.draw.shapes == first for trial in trials) and next(sizer.second_choices(first), None):
        notes.append("the model has free sizes, but was run at one set of them only")
    if search.has_overridable and not any(trial.draw.override for trial in trials):
        notes.append("the model did not run with its initializers overridden, so they kept their values")
    return Reference(
        trials, search.other_outputs(trials[0], trials[1:]), notes, sizer, search.session if keep_session else None
    )


class _Search:
    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings
        self.session = Runner(program, program.outputs)
        self.has_overridable = any(name in program.initializers for name in program.inputs)

    def trial(self, number: int, sizes: Iterable[Shapes], fallback: Trial | None = None) -> Trial:
        failures: list[tuple[Draw, RunError]] = []
        deadline = time.monotonic() + _SEARCH_SECONDS
        for draw in self._draws(number, sizes):
            try:
                trial = Trial(draw, self.session.run(draw.feeds()))
            except RunError as error:
                log.debug("inputs of shapes %s do not run: %s", draw.shapes, error)
                failures.append((draw, error))
                if len(failures) >= _LEAST_ATTEMPTS and time.monotonic() > deadline and not fallback:
                    break
            else:
                return self._with_fewer_nans(trial) if number % 2 else trial
        if fallback:
            return fallback
        raise refusal(self._program, failures)

    def _draws(self, number: int, sizes: Iterable[Shapes]) -> Iterator[Draw]:
        settings, inputs = self._settings, self._program.inputs
        override = self.has_overridable and number == min(1, settings.trials - 1)
        for shapes in sizes:
            # Values seldom stop a model, unless they are integers, parameters or absent.
            are_picky = any(
                len(shape) < 2
                or not ports.is_float(ports.dtype_of(inputs[name]))
                or inputs[name].HasField("optional_type")
                for name, shape in shapes.items()
                if name not in settings.interface.input_data
            )
            for style in Style if are_picky else [Style.WIDE]:
                for overriding in (True, False) if override else (False,):
                    yield Draw(
                        self._program, shapes, settings.interface.input_data, settings.seed, number, style, overriding
                    )

    def _with_fewer_nans(self, trial: Trial) -> Trial:
        """A model that takes roots or logarithms shows more on positive inputs."""
        if trial.draw.style is not Style.WIDE or not (nans := _count_nans(trial.outputs)):
            return trial
        draw = replace(trial.draw, style=Style.POSITIVE)
        outputs = self._attempt(draw.feeds())
        return Trial(draw, outputs) if outputs and _count_nans(outputs) < nans else trial

    def _attempt(self, feeds: Values | None) -> Values | None:
        try:
            return None if feeds is None else self.session.run(feeds)
        except RunError:
            return None

    def other_outputs(self, first: Trial, later: list[Trial]) -> list[Values]:
        if first.draw.shapes.keys() <= first.draw.data.keys():
            return []
        others = [trial.outputs for trial in later if trial is not first and trial.draw.shapes == first.draw.shapes]
        return others or list(filter(None, [self._attempt(first.other_feeds())]))


def _count_nans(outputs: Values) -> int:
    arrays = ports.arrays_in(list(outputs.values()))
    return sum(int(np.isnan(array).sum()) for array in arrays if ports.is_float(array.dtype))
