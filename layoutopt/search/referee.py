"""Decides between two entrants."""

import math
from statistics import median

from layoutopt.search import margins
from layoutopt.search.agreement import values_agree
from layoutopt.search.arena import WRONG, Arena, Dropout, Entrant, Pace
from layoutopt.search.effort import Effort

_HEAT, _FINAL = Pace(rounds=7, seconds=0.4, may_end_early=True), Pace(rounds=9, seconds=0.6)
_LONGEST_HEAT_SECONDS = 4
_MOST_FINALS = 5


class Referee:
    def __init__(self, arena: Arena, original: Entrant, effort: Effort) -> None:
        self._arena, self._original, self._effort = arena, original, effort
        self._is_exact = arena.runtime.method == "estimate"
        self._is_steady = self._is_exact
        """Whether a model has cost the same each time so far, as with a command that counts."""

    def admit(self, entrant: Entrant, tolerance: float) -> bool:
        """Whether it may compete. If not, its `problem` says why."""
        original, standing = self._original, self._arena.standing
        if not entrant.problem and not original.problem and _leaves_more(entrant, original):
            entrant.problem = "leaves more nodes on the CPU, or more partitions, than the original"
        elif not entrant.problem and not original.problem and standing(entrant) > standing(original):
            entrant.problem = "has more operators than the original for which the compiler has no cost"
        only_it_is_right = not entrant.problem and original.problem == WRONG
        if only_it_is_right and values_agree(original.outputs, entrant.outputs, tolerance):
            # Both are at the edge of the tolerance, and rounding must not hand the win to a slower model.
            original.agrees, original.problem = True, None
        entrant.outputs = None
        return not entrant.problem

    def overtakes(self, entrant: Entrant, leader: Entrant | None) -> bool:
        if leader is None:
            if self._original.cost is not None:
                self._heat(entrant, self._original)
            return not entrant.problem
        ours, theirs = self._arena.standing(entrant), self._arena.standing(leader)
        return self._heat(entrant, leader) if ours == theirs else ours < theirs

    def rank(self, entrant: Entrant) -> tuple[tuple[int, ...], float]:
        return self._arena.standing(entrant), math.inf if entrant.cost is None else entrant.cost

    def _heat(self, challenger: Entrant, holder: Entrant) -> bool:
        """A quick look at whether the challenger is cheaper, which also puts its cost on the holder's scale."""
        assert challenger.cost is not None and holder.cost is not None
        if self._is_steady or holder.seconds_to_run > _LONGEST_HEAT_SECONDS / 2:
            return challenger.cost < holder.cost
        try:
            old, new = self._arena.race([holder, challenger], _HEAT, _LONGEST_HEAT_SECONDS)
        except Dropout as dropout:
            _disqualify(challenger, dropout)
            return False
        self._is_steady = margins.is_steady(old) and margins.is_steady(new)
        challenger.cost = median(a * self._drift(holder.cost, b) for a, b in zip(new, old, strict=True))
        return margins.leads(new, old)

    def may_win(self, entrant: Entrant) -> bool:
        original = self._original
        if entrant.problem or entrant.cost is None:
            return False
        return original.cost is None or bool(original.problem) or self.rank(entrant) < self.rank(original)

    def confirm(self, finalist: Entrant) -> bool:
        """The best of many noisy figures is too good, so a finalist meets the original again, in a new process."""
        original = self._original
        if self._is_exact or original.problem or original.cost is None:
            return True
        self._arena.worker.child.close()
        old: list[float] = []
        new: list[float] = []
        for _ in range(_MOST_FINALS):
            try:
                more_old, more_new = self._arena.race([original, finalist], _FINAL, self._effort.left / 2)
            except Dropout as dropout:
                _disqualify(finalist, dropout)
                return False
            old, new = old + more_old, new + more_new
            if margins.wins(new, old) or not margins.leads(new, old, margins.WIN) or self._effort.left < 0:
                break
        drift = self._drift(min(old), original.cost)
        for entrant in self._arena.entrants:
            entrant.cost = entrant.cost and entrant.cost * drift
        original.cost, finalist.cost = min(old), min(new)
        return margins.wins(new, old)

    def _drift(self, wanted: float, seen: float) -> float:
        """A machine's speed wanders, so times from two races compare only through a model that ran in both."""
        return wanted / seen if self._arena.runtime.method == "time" and seen > 0 else 1


def _leaves_more(entrant: Entrant, other: Entrant) -> bool:
    ours, theirs = entrant.offload, other.offload
    return bool(ours and theirs and (ours.on_cpu > theirs.on_cpu or ours.partitions > theirs.partitions))


def _disqualify(entrant: Entrant, dropout: Dropout) -> None:
    is_culprit = dropout.entrant is entrant
    entrant.problem = str(dropout) if is_culprit else f"cannot be compared, as {dropout.entrant.name} then {dropout}"
