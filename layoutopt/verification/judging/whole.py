"""Compares two models that run: their outputs first, and their steps where the outputs do not settle it."""

import logging
from functools import cached_property

import numpy as np

from layoutopt.interface import ports
from layoutopt.interface.ports import Data
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds.trials import Reference, Trial, run_reference
from layoutopt.verification.judging.closeness import Closeness, blindness
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.steps import Finding, Stepper
from layoutopt.verification.results import VERDICTS, Difference, OutputResult, Verdict, Verification
from layoutopt.verification.running.program import MOVERS
from layoutopt.verification.running.runner import Runner

log = logging.getLogger(__name__)

_FEW_DECISIONS = 32  # so few indices or flags can be right by luck


def compare_whole(pair: Pair) -> Verification:
    """Raises LoadError or CannotVerifyError if the first model does not run."""
    log.info("running the first model")
    reference = run_reference(pair.a, pair.settings)
    log.info("running the second model")
    try:
        results = _judge_outputs(pair, reference.trials)
    except RunError as error:
        return Verification(False, False, first_difference=pair.failure_of_b(error), notes=tuple(reference.notes))
    return _Inquiry(pair, reference, results).conclude()


def _judge_outputs(pair: Pair, trials: list[Trial]) -> list[dict[str, Closeness]]:
    session = Runner(pair.b, pair.a.outputs)
    results = []
    for trial in trials:
        got = session.run(pair.feeds_for_b(trial.draw.feeds()))
        results.append(
            {n: pair.output_twin(n).judge(want, got[n], pair.tolerance) for n, want in trial.outputs.items()}
        )
    return results


class _Inquiry:
    """Follows up on outputs that differ, or that could not have differed."""

    def __init__(self, pair: Pair, reference: Reference, results: list[dict[str, Closeness]]) -> None:
        self._pair, self._trials, self._results = pair, reference.trials, results
        # What depends on no input's values is fully checked by looking at it.
        reasons = {
            name: blindness([trial.outputs[name] for trial in self._trials], [each[name] for each in reference.others])
            for name in pair.a.outputs
        }
        self._blind = {name: why for name, why in reasons.items() if why and name in pair.a.varying}
        self._notes = list(reference.notes)
        self._compared: set[str] = set()
        self._vouched_for: set[str] = set()
        self._verdicts: dict[str, list[Verdict]] = {name: [] for name in pair.a.outputs}

    @cached_property
    def _stepper(self) -> Stepper:
        return Stepper(self._pair, set(self._blind))

    def conclude(self) -> Verification:
        difference = None
        # Trials whose outputs differ go first, as they tell most.
        for trial, result in sorted(
            zip(self._trials, self._results, strict=True), key=lambda each: not _failing(each[1])
        ):
            for name, closeness in result.items():
                self._verdicts[name].append("differs" if closeness.problem else "close" if closeness.error else "equal")
            if difference is None and (_failing(result) or self._is_weak(trial)):
                difference = self._look_inside(trial, result)
        outputs = tuple(map(self._output_result, self._pair.a.outputs))
        for name, why in self._blind.items():
            remedy = "the tensors before it were compared" if name in self._vouched_for else "it proves nothing"
            self._notes.append(
                f"output {name!r} {why}, so {remedy}" if difference is None else f"output {name!r} {why}"
            )
        self._notes += [
            f"output {output.name!r} differs only by rounding: every step agrees when given the same operands"
            for output in outputs
            if output.verdict in ("rounding", "near-tie")
        ]
        return Verification(
            agree=difference is None,
            verified=difference is None and self._blind.keys() <= self._vouched_for,
            max_error=max((output.max_error for output in outputs), default=0.0),
            trials=len({id(trial) for trial in self._trials}),
            outputs=outputs,
            intermediates_compared=len(self._compared),
            first_difference=difference,
            notes=tuple(dict.fromkeys(self._notes)),
        )

    def _is_weak(self, trial: Trial) -> bool:
        varying = [value for name, value in trial.outputs.items() if name in self._pair.a.varying]
        are_few = any(_is_discrete(value) and value.size < _FEW_DECISIONS for value in varying)
        return self._pair.settings.deep or bool(self._blind) or are_few

    def _look_inside(self, trial: Trial, result: dict[str, Closeness]) -> Difference | None:
        pair, failing = self._pair, _failing(result)
        at_output = [pair.difference_at(pair.output_twin(name), problem) for name, problem in failing.items()]
        try:
            steps = self._stepper.compare(trial, failing)
        except RunError as error:
            self._notes.append(f"the intermediate tensors could not be compared ({error})")
            return next(iter(at_output), None)
        self._compared |= {step.twin.name for step in steps if step.twin.name not in pair.a.outputs}
        faults = self._faults(steps, list(failing))
        if culprit := next((step for step in faults if failing or step.twin.is_related), None):
            return pair.difference_at(culprit.twin, str(culprit.problem))
        self._vouch(steps, faults)
        for name, difference in zip(failing, at_output, strict=True):
            is_discrete = _is_discrete(trial.outputs[name])
            if pair.tolerance.is_given and not is_discrete:
                return difference
            self._verdicts[name][-1] = "near-tie" if is_discrete and trial.outputs[name].itemsize != 1 else "rounding"
        return None

    def _faults(self, steps: list[Finding], failing: list[str]) -> list[Finding]:
        """The steps that differ. Without marks, only those that no later tensor shows to be harmless."""
        differing = [step for step in steps if step.problem]
        if self._stepper.trusts_names:
            return differing
        b, doubtful = self._pair.b, [*failing, *self._blind]
        sound = {step.twin.name for step in steps if step.is_telling and not step.problem}
        unexplained = b.read_by(b.upstream(doubtful, stop=sound)).union(doubtful)
        if failing:  # a tensor whose layout is known was replaced for its readers, so they prove nothing about it
            unexplained.update(step.twin.name for step in differing if step.twin.vector is not None)
        return [step for step in differing if step.twin.name in unexplained]

    def _vouch(self, steps: list[Finding], faults: list[Finding]) -> None:
        """A blind output counts as checked if the last tensors before it that could have differed did not."""
        a = self._pair.a
        compared = {step.twin.original for step in steps} - {step.twin.original for step in faults}
        telling = {step.twin.original for step in steps if step.is_telling and not step.problem} - self._blind.keys()
        for name in self._blind:
            last = a.upstream([name], stop=telling)
            computed = {a.nodes[index].output[0] for index in last if a.nodes[index].op_type not in MOVERS} & a.varying
            if a.read_by(last) & telling and (self._stepper.trusts_names or computed <= compared):
                self._vouched_for.add(name)

    def _output_result(self, name: str) -> OutputResult:
        value = self._trials[0].outputs[name]
        is_tensor = isinstance(value, np.ndarray)
        return OutputResult(
            name=name,
            shape=value.shape if is_tensor else None,
            type=value.dtype.name
            if is_tensor and value.dtype.kind != "O"
            else ports.type_name(self._pair.a.outputs[name]),
            max_error=max(result[name].error for result in self._results),
            verdict=max(self._verdicts[name], key=VERDICTS.index),
        )


def _failing(result: dict[str, Closeness]) -> dict[str, str]:
    return {name: closeness.problem for name, closeness in result.items() if closeness.problem}


def _is_discrete(value: Data) -> bool:
    return isinstance(value, np.ndarray) and not ports.is_float(value.dtype)
