"""What each of several models costs in a runtime."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from layoutopt.errors import ModelError, UsageError
from layoutopt.files import Draft, Source
from layoutopt.files.compiled import binaries_of, is_compiled
from layoutopt.files.reading import is_binary
from layoutopt.interface import Interface, ports
from layoutopt.interface.fixing import flags_to_fix
from layoutopt.pipeline import Options, read_graph
from layoutopt.report.measurement import Measurement
from layoutopt.runtimes.protocol import Runtime
from layoutopt.search.arena import Arena, Dropout, Entrant, Pace, arena_for
from layoutopt.search.culprit import blame
from layoutopt.search.effort import Effort
from layoutopt.search.legend import Legend
from layoutopt.search.readings import measurement_of
from layoutopt.search.samples import draw_sample
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)
_ROUNDS, _SECONDS_EACH = 7, 0.5


class Subject(NamedTuple):
    name: str
    source: Source
    interface: Interface


Inspect = Callable[[Subject, Entrant, Arena, Effort], list[str]]
"""Looks closer at a model while it is loaded, and gives notes."""


def survey(subjects: Sequence[Subject], runtime: Runtime, effort: Effort, inspect: Inspect) -> Measurement:
    notes: list[str] = []
    with arena_for(runtime, effort.time_limit) as arena:
        for index, (name, source, interface) in enumerate(subjects):
            log.info("measuring %s", name, extra={"progress": index / (len(subjects) + 1)})
            first_feeds = arena.entrants[0].workload.feeds if index else {}
            if is_compiled(source):
                _check_loadable(name, source, runtime)
            sample = draw_sample(source, _at_the_same_sizes(interface, source, first_feeds), runtime)
            legend = _legend_of(source, interface) if runtime.has_profile and not is_compiled(source) else None
            entrant = arena.enter(name, _as_given(source), sample, legend)
            blame(entrant, arena, effort)
            entrant.outputs = None
            notes += [*sample.notes, *inspect(subjects[index], entrant, arena, effort)]
            if runtime.needs_fixed_sizes and (flags := flags_to_fix(source.proto, interface.sample_shapes)):
                notes.append(f"{name} has symbolic sizes, and this NPU takes fixed ones only; optimise it with {flags}")
        log.info("running the models in turns", extra={"progress": len(subjects) / (len(subjects) + 1)})
        _race_all(arena, effort)
        return measurement_of(arena, notes)


def _check_loadable(name: str, compiled: Source, runtime: Runtime) -> None:
    if runtime.method == "estimate":
        raise UsageError(
            f"{name} is compiled, and {runtime.name} estimates a model only while it compiles it; "
            "measure the model that it was compiled from"
        )
    binaries_of(compiled)


def _legend_of(source: Source, interface: Interface) -> Legend | None:
    """None for a model that we cannot read, which the runtime may still run."""
    with suppress(ModelError):
        return Legend(Draft.of(source), read_graph(source, Options(Target(), interface=interface)))
    return None


def _as_given(source: Source) -> Draft | Path:
    stays = is_compiled(source) or not source.data_folder  # a compiled model loads only beside its binary
    return source.path if source.path and stays and is_binary(source.path) else Draft.of(source)


def _at_the_same_sizes(interface: Interface, source: Source, feeds: Mapping[str, object]) -> Interface:
    """Costs compare only at equal sizes, so a model takes the first one's wherever they fit."""
    shapes = {
        name: array.shape
        for name, kind in ports.declared_inputs(source.proto).items()
        if isinstance(array := feeds.get(name), np.ndarray) and ports.fits(array.shape, ports.dims_of(name, kind))
    }
    return replace(interface, input_shapes=shapes | interface.sample_shapes)


def _race_all(arena: Arena, effort: Effort) -> None:
    while arena.runtime.method != "estimate" and (running := [e for e in arena.entrants if e.cost is not None]):
        try:
            costs = arena.race(running, Pace(_ROUNDS, _SECONDS_EACH * len(running)), effort.left / 2)
        except Dropout as dropout:
            dropout.entrant.cost, dropout.entrant.problem = None, str(dropout)
        else:
            for entrant, own in zip(running, costs, strict=True):
                entrant.cost = min(own)
            return
