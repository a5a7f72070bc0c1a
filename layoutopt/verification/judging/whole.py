"""Compares two models that run: on ordinary inputs, and then at the edges of their free sizes."""

import logging
from dataclasses import replace

from layoutopt.runtimes.reference import ReferenceChild, RunError
from layoutopt.verification.feeds.trials import Trial, run_reference
from layoutopt.verification.judging.closeness import Closeness
from layoutopt.verification.judging.edges import find_edges, located, outcomes_at_edges
from layoutopt.verification.judging.inquiry import Inquiry
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.results import Verification
from layoutopt.verification.running.runner import Runner
from layoutopt.verification.running.versions import misreads_empty_tensors

log = logging.getLogger(__name__)
_NO_EMPTY_TRIALS = "sizes of 0 were not tried, as this onnxruntime gets empty tensors wrong; a newer one tries them"


def compare_whole(pair: Pair, child: ReferenceChild | None = None) -> Verification:
    """Raises LoadError or CannotVerifyError if the first model does not run.

    Guessed sizes are first tried in the child. Without one, there are no trials at the edges.
    """
    log.info("running the first model")
    apart = pair.on(child) if child else pair
    reference = run_reference(apart.a, pair.settings, keep_session=bool(child))
    edges = find_edges(reference, child) if child else []
    skipped = [_NO_EMPTY_TRIALS] if child and misreads_empty_tensors() else []
    reference = replace(reference, session=None, notes=reference.notes + skipped)
    if child and not edges:
        child.close()
    log.info("running the second model")
    try:
        results = _judge_outputs(apart if any(map(_has_an_empty_input, reference.trials)) else pair, reference.trials)
    except RunError as error:
        return Verification(False, False, first_difference=pair.failure_of_b(error), notes=tuple(reference.notes))
    inquiry = Inquiry(pair, reference)
    # Trials whose outputs differ go first, as they tell most.
    for trial, result in sorted(zip(reference.trials, results, strict=True), key=lambda each: _agree(each[1])):
        inquiry.hear(apart if _has_an_empty_input(trial) else pair, trial, result)
    if child and edges and not inquiry.difference:
        log.info("running the second model at sizes of 0 and 1")
        for trial, outcome in outcomes_at_edges(apart, edges, child):
            inquiry.hear_edge(apart, trial, outcome)
            if inquiry.difference:
                inquiry.difference = located(inquiry.difference, trial)
                break
    return inquiry.conclusion()


def _judge_outputs(pair: Pair, trials: list[Trial]) -> list[dict[str, Closeness]]:
    session = Runner(pair.b, pair.a.outputs)
    return [pair.judge_outputs(trial.outputs, session.run(pair.feeds_for_b(trial.draw.feeds()))) for trial in trials]


def _agree(result: dict[str, Closeness]) -> bool:
    return not any(closeness.problem for closeness in result.values())


def _has_an_empty_input(trial: Trial) -> bool:
    return any(0 in shape for shape in trial.draw.shapes.values())
