"""Has the chip's emulator judge what the search found on the CPU, and raises more where the chip loses more."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import onnx

from layoutopt.chips.finding import checking_runtime
from layoutopt.errors import UsageError
from layoutopt.files import Draft
from layoutopt.quantising import writing
from layoutopt.quantising.judging import Judge, Verdict
from layoutopt.quantising.raising import Search
from layoutopt.quantising.writing import Widths
from layoutopt.runtimes.computing import Computed, computer
from layoutopt.runtimes.protocol import Offload, RunFailure

log = logging.getLogger(__name__)
MOST_TRIALS, _ROUNDS = 2, 4
"""An emulator is slow."""


class Outcome(NamedTuple):
    widths: Widths
    verdict: Verdict
    chip: str | None = None
    """The one that judged, if the CPU did not."""
    unchecked: str | None = None
    cycles: float | None = None
    float_cycles: float | None = None
    offload: Offload | None = None


def confirm(search: Search, judge: Judge, goal: float, check_with: str, rival: Callable[[], Draft] | None) -> Outcome:
    steps = search.fewest_steps(goal)
    if not (check_with and rival):
        return Outcome(search.widths(steps), search.verdict(steps))
    store, feeds = search.model.store, [trial.feeds for trial in judge.trials[:MOST_TRIALS]]
    try:
        runtime = checking_runtime(check_with)
        if runtime.method != "estimate" or not runtime.floats:
            raise UsageError("that is no chip's emulator")
        with computer(runtime, with_cost=True) as compute:

            def run(model: onnx.ModelProto, trials: int) -> Computed:
                log.info("running the quantised model in the emulator of %s", runtime.name)
                return compute(store.save(model), feeds[:trials])

            outcome = _on_the_chip(search, judge, goal, steps, run)
            log.info("compiling the float result, to compare")
            with suppress(RunFailure):
                in_float = compute(rival(), [])
                outcome = outcome._replace(float_cycles=in_float.cost)
        return outcome._replace(chip=runtime.name)
    except (UsageError, RunFailure) as error:
        cause = f"the model {error}" if isinstance(error, RunFailure) else str(error)
        return Outcome(search.widths(steps), search.verdict(steps), unchecked=f"{check_with}: {cause}")


def _on_the_chip(
    search: Search, judge: Judge, goal: float, steps: int, run: Callable[[onnx.ModelProto, int], Computed]
) -> Outcome:
    """The last round is all in float."""
    for done in range(1, _ROUNDS + 2):
        try:
            found = run(writing.quantised(search.model, search.widths(steps)), MOST_TRIALS)
        except RunFailure:
            if steps == len(search.steps):
                raise
            steps = len(search.steps) if done > 1 else (steps + len(search.steps)) // 2
            continue
        verdict = judge(found.outputs)
        if verdict.score >= goal or steps == len(search.steps):
            break
        least = steps + 1 + (len(search.steps) - steps) * (done - 1) // _ROUNDS
        higher = search.verdict(steps).score + (1 + done / 2) * (goal - verdict.score)
        steps = search.fewest_steps(higher, min(least, len(search.steps))) if done < _ROUNDS else len(search.steps)
    if wide := search.without_a_mixture(steps):
        with suppress(RunFailure):
            other = run(writing.quantised(search.model, wide), MOST_TRIALS)
            if (other.cost or math.inf) < (found.cost or 0) and (judged := judge(other.outputs)).score >= goal:
                return Outcome(wide, judged, cycles=other.cost, offload=other.offload)
    return Outcome(search.widths(steps), verdict, cycles=found.cost, offload=found.offload)
