"""The search: the original against each attempt, and then a final for the best."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx

from layoutopt import pipeline
from layoutopt.errors import UsageError
from layoutopt.files import Draft, Source
from layoutopt.graph.writing import write
from layoutopt.interface.fixing import flags_to_fix
from layoutopt.pipeline import Options, Outcome
from layoutopt.quantising.quantiser import Quantised, Quantiser
from layoutopt.report.measurement import ORIGINAL, Contest
from layoutopt.result import draft_of
from layoutopt.runtimes.protocol import Runtime
from layoutopt.search.arena import Arena, Entrant, arena_for
from layoutopt.search.contestants import Attempt, Climb, Contestant
from layoutopt.search.culprit import blame
from layoutopt.search.effort import Effort
from layoutopt.search.legend import Legend
from layoutopt.search.readings import measurement_of
from layoutopt.search.referee import Referee
from layoutopt.search.samples import draw_sample
from layoutopt.search.sites import SiteTrials
from layoutopt.targets.target import Target
from layoutopt.verification import Verification

log = logging.getLogger(__name__)
Check = Callable[[Draft], Verification | None]

_RESERVE = 0.15
"""The share of the effort that is kept for confirming and verifying the winner."""
_SHARE_FOR_SITES = 0.35
_MOST_LOSS_DB = 1
_PATIENCE, _LEAST_PATIENCE_SECONDS = 10, 60
"""A contestant that takes this many times the original's time to load and run is taken to hang."""


class Decision(NamedTuple):
    options: Options
    outcome: Outcome
    verification: Verification | None
    contest: Contest


def hold_contest(
    source: Source,
    unchanged: Options,
    targets: Sequence[Target],
    runtime: Runtime,
    effort: Effort,
    check: Check,
    quantiser: Quantiser | None = None,
) -> Decision:
    """`unchanged` gives the original with the interface asked for. `check` verifies a result that is about to win."""
    interface = unchanged.interface
    flags = flags_to_fix(source.proto, interface.sample_shapes)
    if runtime.needs_fixed_sizes and flags and not interface.fix_shapes:
        raise UsageError(f"{runtime.name} takes fixed sizes only; add {flags}, with the sizes that you use")
    climb = Climb(unchanged, targets, is_thorough=runtime.method == "estimate")  # Small gains take exact costs.
    with arena_for(runtime, effort.time_limit) as arena:
        search = _Search(source, unchanged, arena, effort, quantiser)
        search.explore(climb)
        return search.decide(check)


class _Search:
    def __init__(
        self, source: Source, unchanged: Options, arena: Arena, effort: Effort, quantiser: Quantiser | None
    ) -> None:
        self._source, self._arena, self._effort, self._quantiser = source, arena, effort, quantiser
        self._floats: dict[Entrant, Draft] = {}
        self._quantised: dict[Entrant, Quantised] = {}
        log.info("measuring %s", ORIGINAL, extra={"progress": 0})
        outcome = pipeline.run(source, unchanged)
        self._sample = draw_sample(source, unchanged.interface, arena.runtime)
        self._sample = replace(self._sample, outputs=None) if quantiser else self._sample  # it judges the values
        self._notes = list(self._sample.notes)
        self._users_graph = pipeline.read_graph(source, unchanged)
        self._original = self._enter(ORIGINAL, draft_of(source, unchanged, outcome), outcome)
        self._referee = Referee(arena, self._original, effort)
        self._results = {self._original: (unchanged, outcome)}
        self._seen = {write(outcome.graph).fingerprint(): self._original}
        self._leader: Entrant | None = None
        """The best of the attempts. Even if the original is better, a switch may yet turn it into a winner."""

    def explore(self, climb: Climb) -> None:
        effort, original, last_seconds = self._effort, self._original, 0.0
        usual = original.seconds_to_load + original.seconds_to_run
        patience = min(max(_PATIENCE * usual, _LEAST_PATIENCE_SECONDS) if usual else math.inf, effort.time_limit)
        for done, attempt in enumerate(climb.attempts(self._promising_sites)):
            if done and effort.left < _RESERVE * effort.seconds + last_seconds:
                self._notes.append(f"time ran out with {climb.waiting + 1} or more untried; raise --effort for more")
                break
            began = effort.spent
            progress = max((done + 1) / (done + climb.waiting + 4), began / effort.seconds)
            log.info("trying %s", attempt.name, extra={"progress": progress})
            self._arena.worker.time_limit = min(patience, effort.left) if done else patience
            if contestant := self._make(attempt, is_the_only_one=not done and not climb.waiting):
                self._challenge(contestant, climb)
            last_seconds = effort.spent - began
        self._arena.worker.time_limit = patience

    def _promising_sites(self, best: Contestant) -> dict[str, bool]:
        """The largest gain first. A cut-out has no samples to be quantised on."""
        if self._quantiser or self._arena.runtime.method == "command":
            return {}
        entrant, seconds = self._leader or self._original, _SHARE_FOR_SITES * self._effort.left
        trials = SiteTrials(self._users_graph, self._arena)
        return trials.worth_flipping(best.outcome.sites.values(), best.attempt.options, entrant, seconds)

    def _make(self, attempt: Attempt, *, is_the_only_one: bool) -> Contestant | None:
        try:
            return Contestant(attempt, pipeline.run(self._source, attempt.options))
        except UsageError as error:  # such as a form that takes a forbidden operator
            if is_the_only_one:
                raise
            self._notes.append(f"{attempt.name} gives no model: {error}")
            return None

    def _challenge(self, contestant: Contestant, climb: Climb) -> None:
        entrant, is_new = self._entrant_for(contestant)
        leader, referee = None if self._leader and self._leader.problem else self._leader, self._referee
        if is_new:
            leads = referee.admit(entrant, self._sample.tolerance) and referee.overtakes(entrant, leader)
        else:
            leads = entrant is self._original and not entrant.problem and not (leader and referee.may_win(leader))
            leads &= entrant is not leader
        if leads or climb.best is None:  # Even one that is out may be mended by a switch.
            climb.won(contestant, is_ahead=referee.may_win(entrant))
        elif leader and leader.cost and entrant.cost is not None:
            climb.lost(entrant.cost / leader.cost)
        else:
            climb.lost(math.inf if leader else 1)
        self._leader = entrant if leads else leader
        loser = leader if leads else entrant
        if loser and loser not in (self._original, self._leader):
            self._arena.retire(loser)

    def _entrant_for(self, contestant: Contestant) -> tuple[Entrant, bool]:
        """Identical results are measured once. True for a new one."""
        draft = draft_of(self._source, contestant.attempt.options, contestant.outcome)
        if known := self._seen.get(fingerprint := draft.fingerprint()):
            log.debug("%s gives the same model as %s", contestant.attempt.name, known.name)
            return known, False
        entrant = self._seen[fingerprint] = self._enter(contestant.attempt.name, draft, contestant.outcome)
        self._results[entrant] = contestant.attempt.options, contestant.outcome
        return entrant, True

    def _enter(self, name: str, draft: Draft, outcome: Outcome) -> Entrant:
        quantised = self._quantiser and self._quantiser.quantise(outcome.graph)
        staged, has_profile = (
            Draft.of(Source(onnx.load(quantised.path))) if quantised else draft,
            self._arena.runtime.has_profile,
        )
        legend = Legend(staged, outcome.graph, self._users_graph, outcome.sites.values()) if has_profile else None
        entrant = self._arena.enter(name, staged, self._sample, legend)
        self._floats[entrant] = draft
        if quantised:
            self._quantised[entrant], entrant.snr = quantised, quantised.snr
            self._rule_out_the_inaccurate()
        return entrant

    def _rule_out_the_inaccurate(self) -> None:
        fit = {entrant: quantised.snr for entrant, quantised in self._quantised.items() if not entrant.problem}
        least = min(self._arena.standing(entrant) for entrant in fit) if fit else ()
        best = max((snr for entrant, snr in fit.items() if self._arena.standing(entrant) == least), default=0)
        for entrant, snr in fit.items():
            if snr < best - _MOST_LOSS_DB:
                entrant.problem = f"is over {_MOST_LOSS_DB} dB less accurate than the best, once quantised"

    def decide(self, check: Check) -> Decision:
        if all(entrant.cost is None for entrant in self._arena.entrants):
            blame(self._original, self._arena, self._effort)
        measurement_of(self._arena)  # fails early if nothing has a cost
        winner, verification = self._verified_winner(check)
        measurement = measurement_of(self._arena, self._notes)
        contest = Contest(**vars(measurement), before=self._original.cost, after=winner.cost, winner=winner.name)
        return Decision(*self._results[winner], verification, contest)

    def _verified_winner(self, check: Check) -> tuple[Entrant, Verification | None]:
        others = filter(self._referee.may_win, self._arena.entrants[1:])
        for finalist in sorted(others, key=lambda entrant: (entrant is not self._leader, self._referee.rank(entrant))):
            log.info("confirming %s", finalist.name, extra={"progress": 0.9})
            if self._referee.confirm(finalist):
                verification = self._check(finalist, check)
                if verification is None or verification.agree:
                    return finalist, verification
                finalist.problem = f"fails our verification, which is a bug worth reporting: {verification.summary()}"
            if not finalist.problem or self._effort.left < 0:  # The best was no clear win, so the others are none.
                break
        return self._original, self._check(self._original, check)

    def _check(self, entrant: Entrant, check: Check) -> Verification | None:
        self._arena.worker.child.close()  # frees the memory
        log.info("verifying %s", entrant.name, extra={"progress": 0.95})
        return check(self._floats[entrant])
