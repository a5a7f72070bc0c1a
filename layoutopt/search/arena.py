"""Where models meet a runtime: each is loaded and checked once, and then they run in turns."""

import itertools
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from layoutopt.files import Draft, scratch_folder
from layoutopt.report.faults import Fault
from layoutopt.report.nodes import Place
from layoutopt.runtimes.noise import snr
from layoutopt.runtimes.protocol import Offload, Profile, RunFailure, Runtime, Workload
from layoutopt.runtimes.worker import Worker
from layoutopt.search.legend import Legend
from layoutopt.search.margins import is_lopsided, is_steady
from layoutopt.search.memory import Known, Memory
from layoutopt.search.samples import Sample
from layoutopt.verification import SampleRun

log = logging.getLogger(__name__)
WRONG = "gives other values than onnxruntime"
_STEADY_ROUNDS = 3


@dataclass(eq=False)
class Entrant:
    name: str
    model: Draft | Path
    workload: Workload
    cost: float | None = None
    agrees: bool | None = None
    outputs: list[Any] | None = None
    offload: Offload | None = None
    problem: str | None = None
    legend: Legend | None = None
    profile: Profile = field(default_factory=Profile)
    traffic: float | None = None
    snr: float | None = None
    fails_at: Place | None = None
    fault: Fault | None = None
    seconds_to_load: float = 0
    seconds_to_run: float = 0

    @property
    def works(self) -> bool:
        """One of which a chip takes nothing has no cost, and still runs."""
        return self.cost is not None or bool(self.offload and not self.offload.partitions)


class Pace(NamedTuple):
    """A race takes at least this many rounds, and if it is timed, this long."""

    rounds: int
    seconds: float
    may_end_early: bool = False


class Dropout(Exception):
    """An entrant that ran before failed in a race."""

    def __init__(self, entrant: Entrant, failure: RunFailure) -> None:
        super().__init__(str(failure))
        self.entrant = entrant


class Arena:
    def __init__(self, runtime: Runtime, folder: Path, time_limit: float) -> None:
        self.runtime, self.worker = runtime, Worker(runtime, folder, time_limit)
        self.entrants: list[Entrant] = []
        self._folder, self._numbers = folder, itertools.count()

    def enter(self, name: str, model: Draft | Path, sample: Sample, legend: Legend | None = None) -> Entrant:
        """Whatever the model does to the runtime ends up in `problem`. With a legend, its nodes are profiled."""
        self.entrants.append(self.warm_up(name, model, sample, legend))
        return self.entrants[-1]

    def try_out(self, model: Draft, trials: Sequence[SampleRun] = (), name: str = "a part") -> Entrant:
        """Only for an estimate, which is the same each time, and so is remembered."""
        memory = Memory(self.runtime, model, trials)
        if known := memory.recall():
            return Entrant(name, model, Workload(self._folder, self._folder, {}, []), **known._asdict())
        log.info("compiling %s for %s", name, self.runtime.name)
        self.emulate(entrant := self.warm_up(name, model, Sample([])), trials)
        self.retire(entrant)
        if entrant.cost is not None and entrant.offload and not entrant.problem:
            memory.keep(Known(entrant.cost, entrant.offload, entrant.traffic, entrant.snr))
        return entrant

    def emulate(self, entrant: Entrant, trials: Sequence[SampleRun]) -> None:
        """Gives it the dB of its worst trial."""
        found: list[float] = []
        try:
            for feeds, outputs in trials if entrant.works else ():
                log.info("running %s in the emulator, %d of %d", entrant.name, len(found) + 1, len(trials))
                found.append(snr(outputs, self.worker.compute(entrant.workload, feeds)))
        except RunFailure as failure:
            entrant.problem, entrant.cost, entrant.offload, found = str(failure), None, None, []
        entrant.snr = min(found, default=None)

    def warm_up(self, name: str, model: Draft | Path, sample: Sample, legend: Legend | None = None) -> Entrant:
        """Loads and checks a model without listing it."""
        folder = self._folder / str(next(self._numbers))
        path = model if isinstance(model, Path) and not legend else folder / "model.onnx"
        entrant = Entrant(name, model, Workload(path, folder, sample.feeds, sample.names, bool(legend)), legend=legend)
        self._stage(entrant)
        try:
            start = time.monotonic()
            entrant.outputs, entrant.offload, entrant.profile, entrant.traffic = self.worker.load(entrant.workload)
            loaded = time.monotonic()
            entrant.cost = self.worker.cost(entrant.workload)
            entrant.seconds_to_load, entrant.seconds_to_run = loaded - start, time.monotonic() - loaded
        except RunFailure as failure:
            entrant.problem = str(failure)
        else:
            entrant.agrees = sample.agrees_with(entrant.outputs)
            entrant.problem = WRONG if entrant.agrees is False else None
        return entrant

    def race(self, entrants: Sequence[Entrant], pace: Pace, most_seconds: float) -> list[list[float]]:
        """Each entrant's costs. Taking turns spreads the machine's moods evenly. Raises Dropout."""
        is_timed = self.runtime.method == "time"
        costs = [[self._cost(entrant)] for entrant in entrants]  # may have to load, so the clock starts after it
        start = time.monotonic()
        while (elapsed := time.monotonic() - start) < most_seconds:
            rounds = len(costs[0])
            if rounds >= pace.rounds and (elapsed >= pace.seconds or not is_timed):
                break
            if rounds >= _STEADY_ROUNDS and all(map(is_steady, costs)):
                break
            if pace.may_end_early and rounds >= _STEADY_ROUNDS and is_lopsided(costs):
                break
            for entrant, own in zip(entrants, costs, strict=True):
                own.append(self._cost(entrant))
        return costs

    def standing(self, entrant: Entrant) -> tuple[int, ...]:
        """What ranks before the cost, the lowest first. An estimate is blind to all of it, and a time to none."""
        ours, first = entrant.offload, self.entrants[0].offload
        if not ours or self.runtime.method != "estimate":
            return ()
        return ours.on_cpu, ours.partitions, max(0, ours.uncosted - (first.uncosted if first else 0))

    def retire(self, entrant: Entrant) -> None:
        """Frees its memory and its files. It can still race."""
        self.worker.drop(entrant.workload)
        shutil.rmtree(entrant.workload.folder, ignore_errors=True)

    def _cost(self, entrant: Entrant) -> float:
        self._stage(entrant)
        try:
            return self.worker.cost(entrant.workload)
        except RunFailure as failure:
            raise Dropout(entrant, failure) from None

    def _stage(self, entrant: Entrant) -> None:
        entrant.workload.folder.mkdir(exist_ok=True)
        model = entrant.legend.draft if entrant.legend else entrant.model
        if isinstance(model, Draft) and not entrant.workload.model.exists():
            model.save_for_now(entrant.workload.model)


@contextmanager
def arena_for(runtime: Runtime, time_limit: float) -> Iterator[Arena]:
    """Leaves neither a process nor a file."""
    with scratch_folder() as folder:
        arena = Arena(runtime, folder, time_limit)
        try:
            yield arena
        finally:
            arena.worker.child.close()
