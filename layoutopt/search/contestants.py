"""The results that a contest may try."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from layoutopt.pipeline import Options, Outcome
from layoutopt.report.figures import Site
from layoutopt.targets.forms import SWITCHES
from layoutopt.targets.target import Target
from layoutopt.verification.results import counted

_NEAR_MISS = 1.15
"""A switch that lost by less than this factor may win beside one that was found later."""


class Attempt(NamedTuple):
    options: Options
    start: Target
    """The target before any form was switched."""
    changes: int = 0

    @property
    def name(self) -> str:
        return self.options.target.name

    def switched(self, form: str) -> "Attempt":
        is_on = not self.options.target.uses(form)
        return self._changed(_in_words(form, is_on), 1, forms={form: is_on})

    def with_sites(self, switches: Mapping[str, bool], sites: Iterable[Site]) -> "Attempt":
        first = next(site for site in sites if site.key == next(iter(switches)))
        return self._changed(_in_words(first.form, switches[first.key]) + first.where, len(switches), sites=switches)

    def _changed(self, what: str, count: int, **changes: Mapping[str, bool]) -> "Attempt":
        """Named by its latest change, and where that is."""
        others = self.changes + count - 1
        name = f"{self.start.name} {what}" + (f", and {counted(others, 'other change')}" if others else "")
        target = replace(Target.load(self.options.target, **changes), name=name)
        return Attempt(replace(self.options, target=target), self.start, others + 1)


def _in_words(form: str, is_on: bool) -> str:
    return f'{"with" if is_on else "without"} "{SWITCHES[form].description}"'


@dataclass(frozen=True, eq=False)
class Contestant:
    attempt: Attempt
    outcome: Outcome

    def forms(self, *, off_first: bool) -> list[str]:
        """Those whose switch could change the result. One that is on and was never applied cannot."""
        target, outcome = self.attempt.options.target, self.outcome
        to_add = [form for form in sorted(outcome.offered) if not target.uses(form)]
        to_drop = [form for form, _ in outcome.forms.most_common() if target.uses(form) and form in SWITCHES]
        return to_drop + to_add if off_first else to_add + to_drop


class Climb:
    """Each target, and then the best so far with sites or one form switched. What wins stays for all later ones.

    Whoever iterates reports how each attempt fared, before asking for the next.
    """

    def __init__(self, options: Options, targets: Sequence[Target], *, is_thorough: bool) -> None:
        self.best: Contestant | None = None
        self.is_ahead = False
        """Whether the best is cheaper than the original. If not, one of its own forms is likely to blame."""
        self.waiting = len(targets)
        self._first = [Attempt(replace(options, target=target, survey=True), target) for target in targets]
        self._is_thorough = is_thorough
        self._tried: dict[str, tuple[Contestant | None, float]] = {}
        self._ratio = 1.0

    def attempts(self, promising_sites: Callable[[Contestant], dict[str, bool]]) -> Iterator[Attempt]:
        for attempt in self._first:
            self.waiting -= 1
            yield attempt
        if self.best:
            yield from self._by_site(promising_sites(self.best))
        yield from self._by_form()

    def _by_site(self, sites: dict[str, bool]) -> Iterator[Attempt]:
        """A cut-out can mislead, so what does not win as a whole is tried in halves."""
        parts = [list(sites.items())] if sites else []
        known = list(self.best.outcome.sites.values()) if self.best else []
        while self.best and parts:
            before, part = self.best, parts.pop(0)
            self.waiting = len(parts)
            yield before.attempt.with_sites(dict(part), known)
            if self.best is before and part[1:]:
                parts += [part[: len(part) // 2], part[len(part) // 2 :]]

    def _by_form(self) -> Iterator[Attempt]:
        while self.best and (forms := self._forms(self.best)):
            self.waiting, self._ratio = len(forms) - 1, 1.0
            yield self.best.attempt.switched(forms[0])
            self._tried[forms[0]] = self.best, self._ratio

    def won(self, contestant: Contestant, *, is_ahead: bool) -> None:
        self.best, self.is_ahead = contestant, is_ahead
        self._ratio = _NEAR_MISS  # Taking it back is no likely gain.

    def lost(self, ratio: float) -> None:
        """`ratio` is its cost over the best one's."""
        self._ratio = ratio

    def _forms(self, best: Contestant) -> list[str]:
        ratios = {form: ratio for form, (beside, ratio) in self._tried.items() if beside is not best}
        forms = best.forms(off_first=not self.is_ahead)
        again = [form for form in forms if self._is_thorough and ratios.get(form, _NEAR_MISS) < _NEAR_MISS]
        return [form for form in forms if form not in self._tried] + sorted(again, key=ratios.__getitem__)
