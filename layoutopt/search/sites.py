"""Tries each site the other way on a cut-out of the user's model, where a trial takes seconds."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from layoutopt import pipeline
from layoutopt.algebra.sizes import sample
from layoutopt.errors import LayoutoptError
from layoutopt.files import Draft, Source
from layoutopt.graph.cutting import around, cut_out
from layoutopt.graph.index import Index
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.writing import write
from layoutopt.interface import Interface
from layoutopt.report.figures import Site
from layoutopt.report.nodes import NodeCost, place_of
from layoutopt.search import margins
from layoutopt.search.arena import Arena, Dropout, Entrant, Pace
from layoutopt.search.samples import draw_sample
from layoutopt.targets.forms import SWITCHES
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)
_REACH = 4
"""So many steps around a site go into its cut-out, as a kernel's cost depends on its neighbours."""
_LEAST_GAIN = 0.001
_PACE, _LONGEST_RACE_SECONDS = Pace(rounds=7, seconds=0.2, may_end_early=True), 2


class Flip(NamedTuple):
    key: str
    is_on: bool
    gain: float
    """On the cut-out, times the number of sites that have this key."""


class SiteTrials:
    def __init__(self, graph: Graph, arena: Arena) -> None:
        self._graph, self._index, self._arena = graph, Index(graph), arena
        self._nodes = {value.name: node for node in graph.main.nodes for value in node.outputs if value}

    def worth_flipping(
        self, sites: Iterable[Site], options: pipeline.Options, entrant: Entrant, seconds: float
    ) -> dict[str, bool]:
        """Switches by key, the largest gain first. `entrant` is the model that `options` give."""
        if not entrant.cost:
            return {}
        costs = entrant.legend.costs(entrant.profile.costs or {}, entrant.cost) if entrant.legend else ()
        deadline, flips = time.monotonic() + seconds, []
        for flip in self._flips(sites, options, costs):
            flips += [flip] if flip.gain > _LEAST_GAIN * entrant.cost else []
            if time.monotonic() > deadline:
                break
        return {flip.key: flip.is_on for flip in sorted(flips, key=lambda flip: -flip.gain)}

    def _flips(self, all_sites: Iterable[Site], options: pipeline.Options, costs: Sequence[NodeCost]) -> Iterator[Flip]:
        """One for each key, those whose nodes cost the most first."""
        shares, keys = {node.name: node.share for node in costs}, defaultdict[str, list[Site]](list)
        for site in all_sites:
            if site.form in SWITCHES and site.is_for_speed and self._covered(site):
                keys[site.key].append(site)

        def share(sites: list[Site]) -> float:
            nodes = {node for site in sites for node in around(self._covered(site), self._index, 1)}
            return sum(shares.get(place_of(node).name, 0) for node in nodes)

        for sites in sorted(keys.values(), key=share, reverse=True):
            is_on = not any(site.is_applied for site in sites)
            log.info("trying another form%s", sites[0].where)
            gain = 0.0
            with suppress(LayoutoptError, Dropout):
                gain = self._gain(sites[0], is_on, options)
            yield Flip(sites[0].key, is_on, gain * len(sites))

    def _covered(self, site: Site) -> list[Node]:
        return [self._nodes[name] for origin in site.origins for name in origin.output[:1] if name in self._nodes]

    def _gain(self, site: Site, is_on: bool, options: pipeline.Options) -> float:
        part = cut_out(self._graph, around(self._covered(site), self._index, _REACH))
        sizes = {value.name: tuple(map(sample, value.shape or ())) for value, _ in part.main.inputs}
        source, options = Source(write(part).to_model()), replace(options, interface=Interface(input_shapes=sizes))
        targets = options.target, Target.load(options.target, sites={site.key: is_on})
        old, new = (write(pipeline.run(source, replace(options, target=each, survey=False)).graph) for each in targets)
        if old.fingerprint() == new.fingerprint():
            return 0
        if self._arena.runtime.method != "estimate":
            return self._raced(old, new, source, options.interface)
        (*standing, cost), (*new_standing, new_cost) = self._estimate(old), self._estimate(new)
        is_better = new_standing <= standing and margins.is_below(new_cost, cost, margins.LEAD)
        return cost - new_cost if is_better else 0

    def _estimate(self, draft: Draft) -> tuple[float, ...]:
        """What it is judged by, the lowest first. The cost comes last."""
        trial = self._arena.try_out(draft)
        return (math.inf, math.inf) if trial.cost is None or trial.offload is None else (*trial.offload, trial.cost)

    def _raced(self, old: Draft, new: Draft, source: Source, interface: Interface) -> float:
        """A time holds only beside another that was taken with it, so none is remembered."""
        feeds = draw_sample(source, interface, self._arena.runtime)
        pair = [self._arena.warm_up("a part", draft, feeds) for draft in (old, new)]
        try:
            if any(entrant.problem for entrant in pair):
                return 0
            before, after = self._arena.race(pair, _PACE, _LONGEST_RACE_SECONDS)
            return median(before) - median(after) if margins.leads(after, before, margins.WIN) else 0
        finally:
            for entrant in pair:
                self._arena.retire(entrant)
