"""Exact variable elimination: replace the tables around a variable by their sum, at that variable's best."""

import heapq
import math
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from layoutopt.solver.tables import SMALL_TABLE, Costs, Table


class Elimination(NamedTuple):
    variable: int
    neighbours: tuple[int, ...]
    best: np.ndarray[Any, Any]
    """The variable's best candidate, by the neighbours' candidates."""


def eliminate(tables: Iterable[Table], sizes: Sequence[int], limit: int) -> tuple[list[Elimination], list[Table]]:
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
    steps, answers = [], _Answers(sizes)
    while queue and queue[0][0] <= limit:
        noted, variable = heapq.heappop(queue)
        if variable not in around or noted != width(variable):
            continue
        bucket = around.pop(variable)
        step, table = answers.minimise(variable, sorted(neighbours.pop(variable)), bucket.values())
        steps.append(step)
        for other in table.variables:
            neighbours[other].remove(variable)
            for key in bucket:
                around[other].pop(key, None)
        add(table)
        for other in table.variables:
            heapq.heappush(queue, (width(other), other))
    return steps, list({key: table for bucket in around.values() for key, table in bucket.items()}.values())


class _Answers:
    """Layers repeat, and so do their tables. Small results are kept, and equal ones are one object."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._by_question: dict[Hashable, tuple[Costs, Costs, list[Costs]]] = {}
        self._by_content: dict[Hashable, Costs] = {}

    def minimise(self, variable: int, scope: list[int], bucket: Collection[Table]) -> tuple[Elimination, Table]:
        axis, sizes = scope.index(variable), self._sizes
        terms = [costs for _, costs in bucket]
        shapes = [tuple([sizes[other] if other in variables else 1 for other in scope]) for variables, _ in bucket]
        question = (axis, *map(id, terms), *shapes)
        if question in self._by_question:
            best, least, _ = self._by_question[question]
        else:
            total = reduce(np.add, map(np.reshape, terms, shapes))
            best, least = total.argmin(axis).astype(np.uint8), total.min(axis)
            least = least - least.min()  # only differences matter, and small numbers stay exact in floating point
            if total.size <= SMALL_TABLE:
                least = self._by_content.setdefault((least.shape, least.tobytes()), least)
                self._by_question[question] = best, least, terms  # holding the terms keeps their ids taken
        rest = (*scope[:axis], *scope[axis + 1 :])
        return Elimination(variable, rest, best), Table(rest, least)


def substitute(steps: Sequence[Elimination], choice: list[int]) -> None:
    """Completes a choice for the variables that remained to one for those that were eliminated too."""
    for variable, neighbours, best in reversed(steps):
        choice[variable] = int(best[tuple([choice[other] for other in neighbours])])
