"""Compares two models at the edges of their free sizes, in a child process, and believes only what happens twice."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from layoutopt.interface import ports
from layoutopt.runtimes.reference import ReferenceChild, RunError, StallError
from layoutopt.verification.feeds.edge_trials import edge_trials
from layoutopt.verification.feeds.trials import Reference, Trial
from layoutopt.verification.judging.closeness import Closeness, judge
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.results import Difference
from layoutopt.verification.running.runner import Runner

log = logging.getLogger(__name__)

EdgeResult = dict[str, Closeness] | RunError
_PATIENCE, _LEAST_PATIENCE_SECONDS = 20, 10  # a run that takes so many times the longest so far is taken to hang
_MOST_RETRIES = 4  # each takes a new process


def find_edges(reference: Reference, child: ReferenceChild) -> list[Trial]:
    assert reference.session
    log.info("running the first model at sizes of 0 and 1")
    child.patience = max(_PATIENCE * child.longest_run, _LEAST_PATIENCE_SECONDS)
    return edge_trials(reference.session, reference.sizer, reference.trials[0].draw)


def outcomes_at_edges(pair: Pair, trials: list[Trial], child: ReferenceChild) -> Iterator[tuple[Trial, EdgeResult]]:
    """`pair` runs in the child. Trials are left out where onnxruntime's answer for the first model is an accident."""
    session, retries = Runner(pair.b, pair.a.outputs), _MOST_RETRIES
    for trial in trials:
        outcome = _outcome(pair, session, trial)
        if isinstance(outcome, RunError) or any(closeness.problem for closeness in outcome.values()):
            if not retries:
                continue
            # A kernel may have read memory that was never written, or an earlier run may have damaged some.
            child.renew()
            outcome = _outcome(pair, session, trial)
            if isinstance(outcome, StallError) or not _repeats(pair, trial):
                log.debug("inputs of shapes %s give no steady answer", trial.draw.shapes)
                retries -= 1
                continue
        yield trial, outcome


def located(difference: Difference, trial: Trial) -> Difference:
    """With the shapes at which it shows."""
    inputs = trial.draw.program.inputs
    shapes = {name: shape for name, shape in trial.draw.shapes.items() if ports.has_free_sizes(inputs[name])}
    listing = [f"{name!r} {ports.spell(shape)}" for name, shape in shapes.items()]
    more = ", ..." if len(listing) > 4 else ""
    return replace(difference, reason=f"{difference.reason}, at {', '.join(listing[:4])}{more}", input_shapes=shapes)


def _outcome(pair: Pair, session: Runner, trial: Trial) -> EdgeResult:
    try:
        return pair.judge_outputs(trial.outputs, session.run(pair.feeds_for_b(trial.draw.feeds())))
    except RunError as error:
        return error


def _repeats(pair: Pair, trial: Trial) -> bool:
    try:
        again = Runner(pair.a, pair.a.outputs).run(trial.draw.feeds())
    except RunError:
        return False
    return not any(judge(value, again[name], Tolerance()).problem for name, value in trial.outputs.items())
