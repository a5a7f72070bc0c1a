"""Exact variable elimination: replace the tables around a variable by their sum, at that variable's best."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from layoutopt.solver.tables import SMALL_TABLE, Costs, Table

Step: TypeAlias = tuple[int, list[int]]
"""A variable, and all variables of the tables around it when its turn comes."""


class Elimination(NamedTuple):
    variable: int
    neighbours: tuple[int, ...]
    best: np.ndarray[Any, Any]
    """The variable's best candidate, by the neighbours' candidates."""


def narrowest_first(tables: Iterable[Table], sizes: Sequence[int], limit: int) -> tuple[list[Step], bool]:
    """Each variable that leaves a table of at most `limit` entries, and whether those are all. Computes no table."""
    neighbours: defaultdict[int, set[int]] = defaultdict(set)
    for table in tables:
        for variable in table.variables:
            neighbours[variable].update(table.variables)

    def width(variable: int) -> int:
        if len(neighbours[variable]) > limit.bit_length():  # a hub; no need to multiply it out
            return limit + 1
        return math.prod([sizes[other] for other in neighbours[variable]]) // sizes[variable]

    widths = {variable: width(variable) for variable in neighbours}
    queue, order = sorted((entries, variable) for variable, entries in widths.items()), []
    while queue and queue[0][0] <= limit:
        noted, variable = heapq.heappop(queue)
        if widths.get(variable) == noted:
            scope = neighbours.pop(variable)
            order.append((variable, sorted(scope)))
            del widths[variable]
            scope.remove(variable)
            for other in scope:
                neighbours[other] |= scope
                neighbours[other].remove(variable)
                widths[other] = width(other)
                heapq.heappush(queue, (widths[other], other))
    return order, not widths


def eliminate(
    tables: Iterable[Table], sizes: Sequence[int], order: list[Step]
) -> tuple[list[Elimination], list[Table]]:
    """Also returns the tables that are left."""
    turns = {variable: turn for turn, (variable, _) in enumerate(order)}
    buckets: list[list[Table]] = [[] for _ in range(len(order) + 1)]

    def add(table: Table) -> None:
        if table.variables:
            buckets[min([turns.get(variable, len(order)) for variable in table.variables])].append(table)

    for table in tables:
        add(table)
    steps, answers = [], _Answers(sizes)
    for (variable, scope), bucket in zip(order, buckets, strict=False):
        step, table = answers.minimise(variable, scope, bucket)
        steps.append(step)
        bucket.clear()
        add(table)
    return steps, buckets[-1]


class _Answers:
    """Layers repeat, and so do their tables. Small results are kept, and equal ones are one object."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes = sizes
        self._by_question: dict[Hashable, tuple[Costs, Costs, list[Costs]]] = {}
        self._by_content: dict[Hashable, Costs] = {}

    def minimise(self, variable: int, scope: list[int], bucket: Collection[Table]) -> tuple[Elimination, Table]:
        axis, sizes = scope.index(variable), self._sizes
        terms = [table.costs for table in bucket]
        shapes = [tuple([sizes[other] if other in variables else 1 for other in scope]) for variables, *_ in bucket]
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
