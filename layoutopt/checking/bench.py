"""The inputs on which a chip is tried, and the bench on which that happens."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from layoutopt.checking.rounding import imitating
from layoutopt.errors import CannotVerifyError
from layoutopt.files import Draft, Source
from layoutopt.files.protos import all_nodes
from layoutopt.graph.model import Graph
from layoutopt.interface import Interface, ports
from layoutopt.runtimes.protocol import Floats
from layoutopt.runtimes.reference import RunError
from layoutopt.search.arena import Arena, Entrant
from layoutopt.search.effort import Effort
from layoutopt.verification import SampleRun, sample_run
from layoutopt.verification.running.preparation import is_random

log = logging.getLogger(__name__)
MOST_TRIALS = 3
"""An emulator is slow, so of more samples it gets only the hardest."""
_SECONDS_FOR_CHOOSING = 60


class Bench:
    """`source` says what is right. `graph` is a model of the same function that has the interface asked for."""

    def __init__(self, arena: Arena, effort: Effort, source: Source, interface: Interface, graph: Graph) -> None:
        self.arena, self.effort, self._source, self._interface = arena, effort, source, interface
        defaults = {tensor.name for tensor in source.proto.graph.initializer}
        is_real = ports.declared_inputs(source.proto).keys() <= defaults.union(interface.input_data)
        self._chosen = list(islice(interface.each_sample(), MOST_TRIALS + 1))
        self.samples = len(self._chosen) * is_real
        """How many of the user's the trials were chosen from. With 0, some inputs are random."""
        if arena.runtime.floats and self.samples > MOST_TRIALS:
            self._choose(graph)
        self.trials = self.trials_with(interface) if arena.runtime.floats else []
        """Empty if there are no values to compare."""

    @property
    def floats(self) -> Floats:
        assert self.arena.runtime.floats
        return self.arena.runtime.floats

    def run(self, name: str, draft: Draft) -> Entrant:
        return self.arena.try_out(draft, self.trials, name)

    def trials_with(self, interface: Interface) -> list[SampleRun]:
        """In its layouts."""
        if not any(map(is_random, all_nodes(self._source.proto))):
            with suppress(CannotVerifyError):
                chosen = (replace(interface, input_data=each.input_data) for each in self._chosen[:MOST_TRIALS])
                return [sample_run(self._source, each) for each in chosen]
        return []

    def all_feeds(self) -> Iterator[ports.Values]:
        """Of the user's samples that there was time to look at."""
        return (each.turned_data(self._source.proto) for each in islice(self._interface.each_sample(), self.samples))

    def _choose(self, graph: Graph) -> None:
        """The two hardest, and the easiest, so that a repair for the others must not harm it."""
        clock, found = Effort(_SECONDS_FOR_CHOOSING), list[tuple[float, Interface]]()
        self.samples = 0
        with suppress(RunError), imitating(graph, self.floats) as imitation:
            for self.samples, each in enumerate(self._interface.each_sample(), 1):  # noqa: B020
                log.info("looking at sample %d", self.samples)
                feeds = each.turned_data(self._source.proto)
                found = sorted([*found, (imitation.snr(feeds, imitation.exact(feeds)), each)], key=lambda pair: pair[0])
                del found[MOST_TRIALS - 1 : -1]
                if clock.left < 0 and len(found) == MOST_TRIALS:
                    break
        if len(found) == MOST_TRIALS:
            self._chosen = [each for _, each in found]
        self.samples = max(self.samples, MOST_TRIALS)
