"""The results at hand, and which of them may be written."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from layoutopt.files import Draft
from layoutopt.pipeline import Options, Outcome
from layoutopt.report.faults import Repair, is_less_accurate
from layoutopt.search.arena import Entrant

RESULT = "the result"
_SLACK_IN_TRAFFIC = 1.01


class Candidate(NamedTuple):
    options: Options
    outcome: Outcome
    draft: Draft
    entrant: Entrant
    taken_back: tuple[str, ...] = ()
    repair: Repair | None = None


def wrong_beside(new: Entrant, old: Entrant) -> str | None:
    """Said of `new`, as is `dear_beside`."""
    if not new.works:
        return "does not compile or run" if old.works else None
    return "is less accurate" if is_less_accurate(new.snr, old.snr) else None


def dear_beside(new: Entrant, old: Entrant) -> str | None:
    """Cycles leave out what is on the CPU, and so compare only where that is as much."""
    if not (new.works and old.works):
        return None
    if (ours := split(new)) != (theirs := split(old)):
        return "leaves more on the CPU" if ours > theirs else None
    moves_more = (new.traffic or 0) > _SLACK_IN_TRAFFIC * (old.traffic or math.inf)
    return "is slower" if moves_more or (new.cost or 0) > (old.cost or math.inf) else None


def best_of(results: Sequence[Candidate], original: Candidate | None = None, may_win_by_cost: bool = True) -> Candidate:
    """Being right comes first. Beyond that the original wins only if all results are dearer."""
    everyone = [*results, original] if original else results
    right = [one for one in everyone if not any(wrong_beside(one.entrant, other.entrant) for other in everyone)]
    if not original or right[-1] is not original or len(right) == 1:
        return cheapest(right)
    cheap = [one for one in right[:-1] if not dear_beside(one.entrant, original.entrant)]
    return cheapest(cheap or ([original] if may_win_by_cost else right[:-1]))


def cheapest(candidates: Sequence[Candidate]) -> Candidate:
    return min(candidates, key=lambda one: (split(one.entrant), one.entrant.cost or math.inf))


def split(entrant: Entrant) -> tuple[int, int]:
    return (entrant.offload.on_cpu, max(1, entrant.offload.partitions)) if entrant.offload else (0, 1)
