"""Cost tables as an integer program for HiGHS.

A 0/1 column per candidate, summing to 1 per variable; and a column per table entry, whose sums along each axis must
equal the columns of that axis's variable. A table that only forbids pairs takes rows alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layoutopt.solver.tables import Table


def columns_for(tables: Sequence[Table]) -> int:
    return sum(table.costs.size for table in tables if not table.is_switch)


def solve_with_highs(
    tables: Sequence[Table], sizes: Sequence[int], unit: int, max_branches: int
) -> tuple[dict[int, int], bool]:
    """The best choice found, which may be none, and whether it is proved to be the best."""
    import highspy  # most models never get here, and need not wait for the import

    variables = sorted({variable for table in tables for variable in table.variables})
    starts = np.cumsum([0, *(sizes[variable] for variable in variables)])
    columns = {variable: np.arange(starts[i], starts[i + 1]) for i, variable in enumerate(variables)}
    costs = [np.zeros(starts[-1])]
    rows: list[tuple[Any, Any, float, float]] = [(own, np.ones(len(own)), 1, 1) for own in columns.values()]
    count = int(starts[-1])
    for table in tables:
        if table.is_switch:
            user, switch = table.variables
            clashing = [*columns[user][np.isinf(table.costs[:, 0])], columns[switch][0]]
            rows.append((clashing, [1] * len(clashing), 0, 1))
            continue
        entries = np.nonzero(np.isfinite(table.costs))
        costs.append(table.costs[entries] / unit)
        for variable, picks in zip(table.variables, entries, strict=True):
            for candidate, column in enumerate(columns[variable]):
                matching = count + np.flatnonzero(picks == candidate)
                rows.append((np.append(matching, column), np.append(np.ones(len(matching)), -1), 0, 0))
        count += len(costs[-1])

    highs = highspy.Highs()
    highs.HandleUserInterrupt = True
    options = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.5 / unit, "mip_max_nodes": max_branches}
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, np.arange(count), np.concatenate(costs))
    indices, weights, lows, highests = zip(*rows, strict=True)
    offsets = np.cumsum([0, *map(len, indices)])
    matrix = offsets[-1], offsets[:-1], np.concatenate(indices), np.concatenate(weights)
    highs.addRows(len(rows), np.array(lows, float), np.array(highests, float), *matrix)
    # The relaxed program mostly has a whole solution, and takes a fraction of the time.
    _run(highs)
    relaxed = np.array(highs.getSolution().col_value)[: starts[-1]]
    if not np.allclose(relaxed, relaxed.round(), rtol=0, atol=1e-9):
        highs.changeColsIntegrality(starts[-1], np.arange(starts[-1]), np.ones(starts[-1], np.uint8))
        _run(highs)

    solution = highs.getSolution()
    if not solution.value_valid:
        return {}, False
    values = np.array(solution.col_value)
    choice = {variable: int(values[own].argmax()) for variable, own in columns.items()}
    return choice, highs.getModelStatus() == highspy.HighsModelStatus.kOptimal


def _run(highs: Any) -> None:
    """In a thread, as Python handles Ctrl-C only while it waits or runs code of its own."""
    solving = highs.startSolve()
    try:
        solving.join()
    finally:
        highs.cancelSolve()
        highs.wait()
