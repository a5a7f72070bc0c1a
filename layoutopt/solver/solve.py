"""Elimination first, HiGHS for the rest."""

from typing import NamedTuple

import networkx as nx

from layoutopt.solver.elimination import eliminate, substitute
from layoutopt.solver.integer_program import solve_with_highs
from layoutopt.solver.problem import Problem
from layoutopt.solver.tables import SMALL_TABLE, Table, tabulate

LARGE_TABLE = 1 << 17
MAX_BRANCHES = 500


class Solution(NamedTuple):
    choice: list[int]
    optimal: bool


def solve(problem: Problem, *, large_table: int = LARGE_TABLE, max_branches: int = MAX_BRANCHES) -> Solution:
    """The choice never costs more than candidate 0 everywhere."""
    tables, sizes, unit = tabulate(problem)
    choice, optimal = [0] * len(sizes), True
    # Large tables would swamp HiGHS, so they are tried only on parts that they finish off.
    first_steps, left = eliminate(tables, sizes, min(SMALL_TABLE, large_table))
    for part in _independent_parts(left):
        steps, too_wide = eliminate(part, sizes, large_table)
        if not too_wide:
            substitute(steps, choice)
            continue
        picks, proved = solve_with_highs(part, sizes, unit, max_branches)
        optimal &= proved
        for variable, pick in picks.items():
            choice[variable] = pick
    substitute(first_steps, choice)
    choice, original = choice[: len(problem.costs)], [0] * len(problem.costs)
    return Solution(choice if optimal else min(original, choice, key=problem.cost), optimal)


def _independent_parts(tables: list[Table]) -> list[list[Table]]:
    linked = nx.utils.UnionFind()
    for table in tables:
        linked.union(*table.variables)
    parts: dict[int, list[Table]] = {}
    for table in tables:
        parts.setdefault(linked[table.variables[0]], []).append(table)
    return list(parts.values())
