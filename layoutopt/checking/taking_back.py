"""Finds the sites that make a result worse than its original, and writes it without them."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from layoutopt import pipeline
from layoutopt.checking.bench import Bench
from layoutopt.checking.candidates import RESULT, Candidate, dear_beside, wrong_beside
from layoutopt.checking.narrowing import fewest
from layoutopt.errors import UsageError
from layoutopt.files import Source
from layoutopt.graph.model import Graph
from layoutopt.report.figures import Site
from layoutopt.result import draft_of
from layoutopt.search.arena import Entrant
from layoutopt.search.legend import Legend
from layoutopt.search.samples import Sample
from layoutopt.search.sites import SiteTrials
from layoutopt.targets.forms import FORMS, LAYOUT_LAWS, SWITCHES
from layoutopt.targets.target import Target
from layoutopt.verification.results import counted

log = logging.getLogger(__name__)
_SHARE_FOR_CUT_OUTS = 0.5


def guards(site: Site) -> bool:
    """Whether it may be what keeps the chip right on other data than we tried, and so is worth its cycles."""
    return site.is_applied and (FORMS[site.form].is_required or FORMS[site.form].keeps_in_range)


class Retreat:
    """What it takes back is named by a site's key, by a form that has no sites, or by an operator that was lowered."""

    def __init__(self, source: Source, users_graph: Graph, first: Candidate, original: Entrant, bench: Bench) -> None:
        self._tried: dict[frozenset[str], Candidate] = {frozenset(): first}
        self._source, self._users_graph, self._bench = source, users_graph, bench
        self._first, self._original = first, original
        self._is_wrong = bool(wrong_beside(first.entrant, original))

    def search(self) -> list[Candidate]:
        """All that it has tried, the first result first."""
        self._narrow_down()
        return list(self._tried.values())

    def _narrow_down(self) -> None:
        first, losers = self._first, list[str]()
        if not self._is_wrong and self._bench.effort.left > 0:
            losers = self._losers()
            if losers and self._mends(losers):
                return
        suspects = list(dict.fromkeys([*losers, *self._suspects(first)]))
        while suspects and self._bench.effort.left > 0 and not self._mends(suspects):
            last = self._tried.get(frozenset(suspects), first)  # Other forms may have stepped in.
            if not (more := [name for name in self._suspects(last) if name not in suspects]):
                return
            suspects += more
        fewest(suspects, self._mends, self._bench.effort)

    def _losers(self) -> list[str]:
        """The sites that cost cycles on a cut-out, as `--measure` finds them."""
        first, arena = self._first, self._bench.arena
        log.info("looking where the cycles go")
        legend = Legend(first.draft, first.outcome.graph, self._users_graph) if arena.runtime.has_profile else None
        arena.retire(profiled := arena.warm_up(RESULT, first.draft, Sample([]), legend))
        sites = [site for site in first.outcome.sites.values() if site.is_applied and not guards(site)]
        seconds = _SHARE_FOR_CUT_OUTS * self._bench.effort.left
        return list(SiteTrials(self._users_graph, arena).worth_flipping(sites, first.options, profiled, seconds))

    def _suspects(self, candidate: Candidate) -> list[str]:
        """What only tidies comes last."""
        outcome = candidate.outcome
        sites = [site for site in outcome.sites.values() if site.is_applied and (self._is_wrong or not guards(site))]
        counts = Counter(site.form for site in sites)
        sites.sort(key=lambda site: (not site.is_for_speed, counts[site.form], site.form))
        names = [site.key if site.form in SWITCHES else site.origins[0].op_type for site in sites if site.origins]
        by_layout = [law.form.name for law in LAYOUT_LAWS if law.form and outcome.forms[law.form.name]]
        return list(dict.fromkeys([*names, *(form for form in by_layout if form in SWITCHES)]))

    def _mends(self, names: Sequence[str]) -> bool:
        if (key := frozenset(names)) not in self._tried:
            log.info("trying the result without %s", counted(len(names), "change"))
            try:
                options = replace(self._first.options, target=_without(self._first.options.target, names))
                outcome = pipeline.run(self._source, options)
            except UsageError:  # The target forbids what would be left.
                return False
            draft = draft_of(self._source, options, outcome)
            self._tried[key] = Candidate(options, outcome, draft, self._bench.run(RESULT, draft), self._in_words(names))
        new, old = self._tried[key].entrant, self._original
        if wrong_beside(new, old) or wrong_beside(new, self._first.entrant):
            return False
        return not dear_beside(new, old) or (self._is_wrong and bool(dear_beside(self._first.entrant, old)))

    def _in_words(self, names: Sequence[str]) -> tuple[str, ...]:
        sites = {site.key: site for tried in self._tried.values() for site in tried.outcome.sites.values()}

        def in_words(name: str) -> str:
            if site := sites.get(name):
                return f'"{FORMS[site.form].description}"{site.where}'
            return f'"{FORMS[name].description}"' if name in FORMS else f"the rewriting of {name}"

        return tuple(map(in_words, names))


def _without(target: Target, names: Sequence[str]) -> Target:
    sites = {name: False for name in names if " " in name}
    forms = {name: False for name in names if name in SWITCHES}
    operators = {name: True for name in names if name not in sites and name not in forms}
    return Target.load(target, sites=sites, forms=forms, operators=operators if target.operators else {})
