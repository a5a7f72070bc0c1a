"""Exact variable elimination: replace the tables around a variable by their sum, at that variable's best."""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from layoutopt.solver.tables import Table


class Step(NamedTuple):
    variable: int
    neighbours: tuple[int, ...]
    best: np.ndarray[Any, Any]
    """The variable's best candidate, by the neighbours' candidates."""


def eliminate(tables: Iterable[Table], sizes: Sequence[int], limit: int) -> tuple[list[Step], list[Table]]:
    """Eliminates, narrowest first, each variable that leaves a table of at most `limit` entries. Returns the rest."""
    around: dict[int, dict[int, Table]] = {}
    neighbours: dict[int, set[int]] = {}

    def add(table: Table) -> None:
        for variable in table.variables:
            around.setdefault(variable, {})[id(table)] = table
            neighbours.setdefault(variable, set()).update(table.variables)

    def width(variable: int) -> int:
        if len(neighbours[variable]) > limit.bit_length():  # a hub; no need to multiply it out
            return limit + 1
        return math.prod([sizes[other] for other in neighbours[variable]]) // sizes[variable]

    for table in tables:
        add(table)
    queue = sorted((width(variable), variable) for variable in around)
    steps = []
    while queue and queue[0][0] <= limit:
        noted, variable = heapq.heappop(queue)
        if variable not in around or noted != width(variable):
            continue
        bucket = around.pop(variable)
        step, table = _minimise(variable, sorted(neighbours.pop(variable)), bucket.values(), sizes)
        steps.append(step)
        for other in table.variables:
            neighbours[other].remove(variable)
            for key in bucket:
                around[other].pop(key, None)
        add(table)
        for other in table.variables:
            heapq.heappush(queue, (width(other), other))
    return steps, list({key: table for bucket in around.values() for key, table in bucket.items()}.values())


def _minimise(variable: int, scope: list[int], bucket: Iterable[Table], sizes: Sequence[int]) -> tuple[Step, Table]:
    total: Any = 0
    for variables, costs in bucket:
        if len(variables) < len(scope):
            costs = costs.reshape([sizes[other] if other in variables else 1 for other in scope])
        total = total + costs
    axis = scope.index(variable)
    rest = (*scope[:axis], *scope[axis + 1 :])
    least = total.min(axis)
    # Only differences matter, and small numbers stay exact in floating point.
    return Step(variable, rest, total.argmin(axis).astype(np.uint8)), Table(rest, least - least.min())


def substitute(steps: Sequence[Step], choice: list[int]) -> None:
    """Completes a choice for the variables that remained to one for those that were eliminated too."""
    for variable, neighbours, best in reversed(steps):
        choice[variable] = int(best[tuple([choice[other] for other in neighbours])])
