"""Follows up on outputs that differ, or that could not have differed, and sums up all trials."""

import numpy as np

from layoutopt.interface import ports
from layoutopt.interface.ports import Data
from layoutopt.runtimes.reference import ReferenceRuntime, RunError
from layoutopt.verification.feeds.trials import Reference, Trial
from layoutopt.verification.judging import blame
from layoutopt.verification.judging.closeness import Closeness, blindness
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.steps import Stepper
from layoutopt.verification.results import VERDICTS, Difference, OutputResult, Verdict, Verification

_FEW_DECISIONS = 32  # so few indices or flags can be right by luck

Result = dict[str, Closeness]


class Inquiry:
    """Each trial is heard with the pair on the runtime where it is safe to run."""

    def __init__(self, pair: Pair, reference: Reference) -> None:
        self.difference: Difference | None = None
        self._pair, self._trials = pair, reference.trials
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
        self._results: list[Result] = []
        self._steppers: dict[ReferenceRuntime, Stepper] = {}
        self._edge_trials = 0
        self._has_looked_inside = False

    def hear(self, pair: Pair, trial: Trial, result: Result) -> None:
        self._record(result)
        # What hides behind large values does so in every trial.
        is_doubtful = not self._has_looked_inside and any(closeness.is_doubtful for closeness in result.values())
        if not self.difference and (_failing(result) or is_doubtful or self._is_weak(trial)):
            self._has_looked_inside = True
            self.difference = self._look_inside(pair, trial, result, set(self._blind))

    def hear_edge(self, pair: Pair, trial: Trial, outcome: Result | RunError) -> None:
        """Outputs that are empty or constant are nothing odd here."""
        self._edge_trials += 1
        if isinstance(outcome, RunError):
            self.difference = pair.failure_of_b(outcome)
            return
        self._record(outcome)
        if _failing(outcome):
            self.difference = self._look_inside(pair, trial, outcome, set())

    def conclusion(self) -> Verification:
        agree = self.difference is None
        outputs = tuple(map(self._output_result, self._pair.a.outputs))
        for name, why in self._blind.items():
            remedy = "the tensors before it were compared" if name in self._vouched_for else "it proves nothing"
            self._notes.append(f"output {name!r} {why}, so {remedy}" if agree else f"output {name!r} {why}")
        excused = [output for output in outputs if output.verdict in ("rounding", "near-tie")]
        rounded = [output.name for output in excused if output.verdict == "rounding"]
        wide = [name for name in rounded if agree and any(result[name].is_wide for result in self._results)]
        self._notes += [
            f"output {output.name!r} differs only by rounding: every step agrees when given the same operands"
            for output in excused
            if output.name not in wide
        ]
        return Verification(
            agree=agree,
            verified=agree and self._blind.keys() <= self._vouched_for,
            max_error=max((output.max_error for output in outputs), default=0.0),
            trials=len({id(trial) for trial in self._trials}),
            outputs=outputs,
            intermediates_compared=len(self._compared),
            first_difference=self.difference,
            notes=tuple(dict.fromkeys(self._notes)),
            edge_trials=self._edge_trials,
            only_steps_agree=tuple(wide),
        )

    def _record(self, result: Result) -> None:
        self._results.append(result)
        for name, closeness in result.items():
            self._verdicts[name].append("differs" if closeness.problem else "close" if closeness.error else "equal")

    def _is_weak(self, trial: Trial) -> bool:
        varying = [value for name, value in trial.outputs.items() if name in self._pair.a.varying]
        are_few = any(_is_discrete(value) and value.size < _FEW_DECISIONS for value in varying)
        return self._pair.settings.deep or bool(self._blind) or are_few

    def _look_inside(self, pair: Pair, trial: Trial, result: Result, blind: set[str]) -> Difference | None:
        failing = _failing(result)
        at_output = [pair.difference_at(pair.output_twin(name), problem) for name, problem in failing.items()]
        try:
            stepper = self._steppers.get(pair.a.runtime) or Stepper(pair, set(self._blind))
            steps = self._steppers.setdefault(pair.a.runtime, stepper).compare(trial, failing)
        except RunError as error:
            self._notes.append(f"the intermediate tensors could not be compared ({error})")
            return next(iter(at_output), None)
        self._compared |= {step.twin.name for step in steps if step.twin.name not in pair.a.outputs}
        doubtful = {name for name, closeness in result.items() if closeness.is_doubtful}
        faults = blame.faults(pair, steps, stepper.trusts_names, set(failing), doubtful, blind)
        if culprit := next((step for step in faults if failing or step.twin.is_related), None):
            return pair.difference_at(culprit.twin, str(culprit.problem))
        self._vouched_for |= blame.vouched_for(pair.a, steps, faults, blind)
        for name, difference in zip(failing, at_output, strict=True):
            is_discrete = _is_discrete(trial.outputs[name])
            if pair.tolerance.is_given and not is_discrete:
                return difference
            self._verdicts[name][-1] = "near-tie" if is_discrete and trial.outputs[name].itemsize != 1 else "rounding"
        return None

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


def _failing(result: Result) -> dict[str, str]:
    return {name: closeness.problem for name, closeness in result.items() if closeness.problem}


def _is_discrete(value: Data) -> bool:
    return isinstance(value, np.ndarray) and not ports.is_float(value.dtype)
