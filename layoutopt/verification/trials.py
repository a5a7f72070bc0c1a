"""Finds inputs on which the first model runs, and keeps what it answers."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from layoutopt.errors import CannotVerifyError
from layoutopt.interface import ports
from layoutopt.interface.ports import Values
from layoutopt.runtimes.reference import RunError
from layoutopt.verification import closeness
from layoutopt.verification.feeds import Recipe, Style
from layoutopt.verification.program import Program
from layoutopt.verification.session import Session
from layoutopt.verification.settings import Settings
from layoutopt.verification.sizes import Shapes, Sizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    outputs: Values

    def other_feeds(self) -> Values | None:
        """Other values of the same shapes, to see what moves with them. None if the user gave all there is."""
        recipe = self.recipe
        if recipe.shapes.keys() <= recipe.data.keys():
            return None
        return replace(recipe, number=recipe.number + 1).draw()


@dataclass(frozen=True)
class Reference:
    """`blind` says, for each output that would look the same after a mistake, why that is."""

    trials: list[Trial]
    blind: dict[str, str]
    notes: list[str]


def run_reference(program: Program, settings: Settings) -> Reference:
    """Raises LoadError if the model does not load, and CannotVerifyError if no inputs are found on which it runs."""
    for name, kind in program.inputs.items():
        if not ports.tensor_type(kind).elem_type:
            raise CannotVerifyError(f"input {name!r} is of a type that cannot be fed; pass --no-verify to go without")
    given = settings.interface.sample_shapes
    ranks = {name: len(vector) for name, vector in settings.interface.input_vectors.items()}
    sizer = Sizer(program, given, set(settings.interface.input_data), ranks)
    choices = sizer.first_choices()
    smallest = next(choices)  # refuses what is too large before the weights are loaded
    search = _Search(program, settings)
    trials = [search.trial(0, chain([smallest], choices))]
    first = dict(trials[0].recipe.shapes)
    for number in range(1, settings.trials):
        sizes = sizer.second_choices(first) if number == 1 else [dict(trials[number % 2].recipe.shapes)]
        trials.append(search.trial(number, chain(sizes, [first]), fallback=trials[0]))
    notes = []
    if all(trial.recipe.shapes == first for trial in trials) and next(sizer.second_choices(first), None):
        notes.append("the model has free sizes, but was run at one set of them only")
    if search.has_overridable and not any(trial.recipe.override for trial in trials):
        notes.append("the model did not run with its initializers overridden, so they kept their values")
    return Reference(trials, search.blind_outputs(trials), notes)


class _Search:
    def __init__(self, program: Program, settings: Settings) -> None:
        self._program, self._settings = program, settings
        self._session = Session(program, program.outputs)
        self.has_overridable = any(name in program.initializers for name in program.inputs)

    def trial(self, number: int, sizes: Iterable[Shapes], fallback: Trial | None = None) -> Trial:
        failures = []
        for recipe in self._recipes(number, sizes):
            try:
                trial = Trial(recipe, self._session.run(recipe.draw()))
            except RunError as error:
                log.debug("inputs of shapes %s do not run: %s", recipe.shapes, error)
                failures.append(str(error))
            else:
                return self._with_fewer_nans(trial) if number % 2 else trial
        if fallback:
            return fallback
        raise CannotVerifyError(
            f"the model does not run on the inputs tried ({failures[0]}); pass --input-shape NAME:1,3,224,224 "
            "or --input-data NAME:FILE.npy, or --no-verify to go without"
        )

    def _recipes(self, number: int, sizes: Iterable[Shapes]) -> Iterator[Recipe]:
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
                    yield Recipe(
                        self._program, shapes, settings.interface.input_data, settings.seed, number, style, overriding
                    )

    def _with_fewer_nans(self, trial: Trial) -> Trial:
        """A model that takes roots or logarithms shows more on positive inputs."""
        if trial.recipe.style is not Style.WIDE or not (nans := _count_nans(trial.outputs)):
            return trial
        recipe = replace(trial.recipe, style=Style.POSITIVE)
        outputs = self._attempt(recipe.draw())
        return Trial(recipe, outputs) if outputs and _count_nans(outputs) < nans else trial

    def _attempt(self, feeds: Values | None) -> Values | None:
        try:
            return None if feeds is None else self._session.run(feeds)
        except RunError:
            return None

    def blind_outputs(self, trials: list[Trial]) -> dict[str, str]:
        first = trials[0]
        others = [
            trial.outputs for trial in trials[1:] if trial is not first and trial.recipe.shapes == first.recipe.shapes
        ]
        if first.recipe.shapes.keys() <= first.recipe.data.keys():
            others = []
        elif not others and (outputs := self._attempt(first.other_feeds())):
            others = [outputs]
        reasons = {
            name: closeness.blindness([trial.outputs[name] for trial in trials], [other[name] for other in others])
            for name in self._program.outputs
        }
        return {name: reason for name, reason in reasons.items() if reason}


def _count_nans(outputs: Values) -> int:
    arrays = closeness.arrays_in(list(outputs.values()))
    return sum(int(np.isnan(array).sum()) for array in arrays if ports.is_float(array.dtype))
