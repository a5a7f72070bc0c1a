"""From what happened in an arena to what is reported."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from layoutopt.errors import CannotMeasureError
from layoutopt.graph.model import Node
from layoutopt.report.measurement import Measurement, Reading
from layoutopt.search.arena import Arena, Entrant

_CAVEATS = {
    "estimate": "cycles are the compiler's estimates, and leave out what stays on the CPU",
    "command": "a command shows no values, so none were checked where it runs",
}


def measurement_of(arena: Arena, notes: Iterable[str] = ()) -> Measurement:
    """Raises CannotMeasureError if no model has a cost."""
    runtime, first = arena.runtime, arena.entrants[0]
    readings = tuple(
        reading_of(entrant, first.cost if _are_alike(arena, entrant, first) else None, runtime.floor)
        for entrant in arena.entrants
    )
    shapes = {name: value.shape for name, value in first.workload.feeds.items() if isinstance(value, np.ndarray)}
    notes = dict.fromkeys([*_caveats(arena), *runtime.notes, *notes])
    measurement = Measurement(runtime.name, runtime.unit, readings, shapes, tuple(notes))
    if all(entrant.cost is None for entrant in arena.entrants):
        cause = f"no model gets a cost in {runtime.name}: {first.name} {readings[0].problem}"
        raise CannotMeasureError(cause, measurement)
    return measurement


def _are_alike(arena: Arena, one: Entrant, other: Entrant) -> bool:
    return arena.runtime.method != "estimate" or one.offload == other.offload


def reading_of(entrant: Entrant, first_cost: float | None, floor: Callable[[Node], float] | None = None) -> Reading:
    cost, offload, legend, (kernels, refused) = entrant.cost, entrant.offload, entrant.legend, entrant.profile
    return Reading(
        name=entrant.name,
        cost=cost,
        ratio=cost / first_cost if cost is not None and first_cost is not None and first_cost > 0 else None,
        loads=entrant.works,
        agrees=entrant.agrees,
        on_cpu=offload.on_cpu if offload else None,
        partitions=offload.partitions if offload else None,
        uncosted=offload.uncosted if offload else None,
        problem=legend.in_users_words(entrant.problem) if legend and entrant.problem else entrant.problem,
        nodes=legend.costs(kernels, cost, floor) if legend and kernels and cost is not None else None,
        refused=legend.refusals(refused) if legend and refused is not None else None,
        fails_at=entrant.fails_at,
        snr=entrant.snr,
        traffic=entrant.traffic,
        fault=entrant.fault,
    )


def _caveats(arena: Arena) -> Iterator[str]:
    if caveat := _CAVEATS.get(arena.runtime.method):
        yield caveat
    first = arena.entrants[0]
    if first.cost is not None and any(e.cost is not None and not _are_alike(arena, e, first) for e in arena.entrants):
        yield "models that differ in nodes on the CPU, partitions or operators without a cost get no ratio"
    if doubtful := [entrant.name for entrant in arena.entrants if entrant.offload and entrant.offload.uncosted]:
        names = doubtful[0] + (f" and {len(doubtful) - 1} more" if doubtful[1:] else "")
        yield f"the compiler has no cost for some operators in {names}, which makes that estimate doubtful"
