"""Restates the problem as a sum of cost tables, each over a few variables."""

import math
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from layoutopt.solver.problem import FORBIDDEN, Problem, Shared, Use

Costs: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
SMALL_TABLE = 1024


class Table(NamedTuple):
    variables: tuple[int, ...]
    """In ascending order, one for each axis of the costs."""
    costs: Costs
    is_switch: bool = False
    """Whether it only forbids some candidates of the first variable while the second is 0."""


def tabulate(problem: Problem) -> tuple[list[Table], list[int], int]:
    """The tables, each variable's number of candidates, and what one unit of cost is worth in the tables.

    There may be more variables than the problem has.
    """
    sizes = [len(costs) for costs in problem.costs]
    unit = 1 + sum(max(ties) for ties in problem.tie_breaks)
    tables = [
        Table((variable,), _own_costs(costs, ties, unit))
        for variable, (costs, ties) in enumerate(zip(problem.costs, problem.tie_breaks, strict=True))
        if len(costs) > 1
    ]
    for shared in problem.shared:
        uses = (shared.maker, *shared.users)
        variables = sorted({use.variable for use in uses if len(use.storages) > 1})
        if math.prod([sizes[variable] for variable in variables]) > SMALL_TABLE and len(variables) > 2:
            tables += _with_switches(shared, sizes, unit)
        elif variables:
            local = tuple([(variables.index(v) if len(storages) > 1 else -1, storages) for v, storages in uses])
            tables.append(Table(tuple(variables), _joint_costs(local, len(variables), shared.prices, unit)))
    return tables, sizes, unit


@lru_cache(maxsize=4096)
def _own_costs(costs: tuple[int, ...], ties: tuple[int, ...], unit: int) -> Costs:
    return np.array([cost * unit + tie for cost, tie in zip(costs, ties, strict=True)], float)


@lru_cache(maxsize=4096)
def _joint_costs(
    uses: tuple[tuple[int, tuple[int, ...]], ...], rank: int, prices: tuple[tuple[float, ...], ...], unit: int
) -> Costs:
    made, *needed = (np.reshape(storages, [-1 if axis == own else 1 for axis in range(rank)]) for own, storages in uses)
    price = np.array(prices, float) * unit
    total: Costs = np.zeros(np.broadcast_shapes(made.shape, *(storages.shape for storages in needed)))
    for storage in range(len(prices)):
        is_needed = np.zeros(total.shape, bool)
        for storages in needed:
            is_needed |= storages == storage
        total += np.where(is_needed, price[made, storage], 0)
    return total


def _with_switches(shared: Shared, sizes: list[int], unit: int) -> list[Table]:
    """For many users: a new on-off variable per storage says whether it is there, and all tables are pairs."""
    tables = []
    for storage in sorted({storage for use in shared.users for storage in use.storages}):
        switch = len(sizes)
        sizes.append(2)
        tables.append(
            _pair(shared.maker, switch, tuple([(0, shared.prices[f][storage] * unit) for f in shared.maker.storages]))
        )
        for use in shared.users:
            if storage in use.storages:
                table = _pair(
                    use, switch, tuple([(FORBIDDEN if needed == storage else 0, 0) for needed in use.storages])
                )
                tables.append(table._replace(is_switch=len(use.storages) > 1))
    return tables


def _pair(use: Use, switch: int, costs: tuple[tuple[float, float], ...]) -> Table:
    return Table((use.variable, switch), _as_array(costs)) if costs[1:] else Table((switch,), _as_array(costs[0]))


@lru_cache(maxsize=4096)
def _as_array(costs: tuple[Any, ...]) -> Costs:
    return np.array(costs, float)
