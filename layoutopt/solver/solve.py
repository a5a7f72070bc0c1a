"""Elimination first, HiGHS for the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx

from layoutopt.solver.elimination import eliminate, narrowest_first, substitute
from layoutopt.solver.integer_program import columns_for, solve_with_highs
from layoutopt.solver.problem import Problem
from layoutopt.solver.tables import SMALL_TABLE, Table, tabulate


class Effort(NamedTuple):
    """Bounds on work, not on the clock, so that every machine makes the same choice."""

    table_entries: int = 1 << 19
    program_columns: int = 100_000
    branches: int = 500

    def for_size(self, variables: int) -> "Effort":
        """A small graph is never worth a long wait, however tangled it is."""
        entries, columns = (1 << 16) + 2048 * variables, 8000 + 100 * variables
        return Effort(min(self.table_entries, entries), min(self.program_columns, columns), self.branches)


class Solution(NamedTuple):
    choice: list[int]
    optimal: bool


def solve(problem: Problem, effort: Effort | None = None) -> Solution:
    """The choice never costs more than candidate 0 everywhere."""
    effort = effort or Effort().for_size(len(problem.costs))
    tables, sizes, unit = tabulate(problem)
    choice, optimal = [0] * len(sizes), True
    # Large tables would swamp HiGHS, so they are tried only on parts that they finish off.
    order, _ = narrowest_first(tables, sizes, min(SMALL_TABLE, effort.table_entries))
    first_steps, left = eliminate(tables, sizes, order)
    for part in _independent_parts(left):
        if _eliminate_all(part, sizes, effort, choice):
            continue
        is_small = columns_for(part) <= effort.program_columns
        picks, proved = solve_with_highs(part, sizes, unit, effort.branches) if is_small else ({}, False)
        optimal &= proved
        for variable, pick in picks.items():
            choice[variable] = pick
        if not picks:
            _best_of_the_first_candidates(part, sizes, effort, choice)
    substitute(first_steps, choice)
    choice, original = choice[: len(problem.costs)], [0] * len(problem.costs)
    return Solution(choice if optimal else min(original, choice, key=problem.cost), optimal)


def _eliminate_all(tables: list[Table], sizes: Sequence[int], effort: Effort, choice: list[int]) -> bool:
    order, is_complete = narrowest_first(tables, sizes, effort.table_entries)
    if is_complete:
        substitute(eliminate(tables, sizes, order)[0], choice)
    return is_complete


def _best_of_the_first_candidates(tables: list[Table], sizes: Sequence[int], effort: Effort, choice: list[int]) -> None:
    """The last resort: halve the candidates until elimination gets through. Likelier ones come first."""
    most = max(sizes)
    while (most := most // 2) > 1:
        cut = [Table(variables, costs[(slice(most),) * costs.ndim]) for variables, costs, _ in tables]
        if _eliminate_all(cut, [min(size, most) for size in sizes], effort, choice):
            return


def _independent_parts(tables: list[Table]) -> list[list[Table]]:
    linked: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    for table in tables:
        linked.union(*table.variables)
    parts: dict[int, list[Table]] = {}
    for table in tables:
        parts.setdefault(linked[table.variables[0]], []).append(table)
    return list(parts.values())
