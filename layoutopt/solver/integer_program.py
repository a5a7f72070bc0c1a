"""Cost tables as an integer program for HiGHS.

A 0/1 column per candidate, summing to 1 per variable; and a column per table entry, whose sums along each axis must
equal the columns of that axis's variable.
"""

from collections.abc import Sequence

import numpy as np

from layoutopt.solver.tables import Table


def solve_with_highs(
    tables: Sequence[Table], sizes: Sequence[int], unit: int, max_branches: int
) -> tuple[dict[int, int], bool]:
    """The best choice found, which may be none, and whether it is proved to be the best."""
    import highspy  # most models never get here, and need not wait for the import

    variables = sorted({variable for table in tables for variable in table.variables})
    starts = np.cumsum([0, *(sizes[variable] for variable in variables)])
    columns = {variable: np.arange(starts[i], starts[i + 1]) for i, variable in enumerate(variables)}
    costs = [np.zeros(starts[-1])]
    rows = [(own, np.ones(len(own)), 1) for own in columns.values()]
    count = int(starts[-1])
    for table in tables:
        entries = np.nonzero(np.isfinite(table.costs))
        costs.append(table.costs[entries] / unit)
        for variable, picks in zip(table.variables, entries, strict=True):
            for candidate, column in enumerate(columns[variable]):
                matching = count + np.flatnonzero(picks == candidate)
                rows.append((np.append(matching, column), np.append(np.ones(len(matching)), -1), 0))
        count += len(costs[-1])

    highs = highspy.Highs()
    options = {"output_flag": False, "mip_rel_gap": 0.0, "mip_abs_gap": 0.5 / unit, "mip_max_nodes": max_branches}
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.addVars(count, np.zeros(count), np.ones(count))
    highs.changeColsCost(count, np.arange(count), np.concatenate(costs))
    highs.changeColsIntegrality(starts[-1], np.arange(starts[-1]), np.ones(starts[-1], np.uint8))
    indices, weights, totals = zip(*rows, strict=True)
    offsets = np.cumsum([0, *map(len, indices)])
    bounds = np.array(totals, float)
    highs.addRows(
        len(rows), bounds, bounds, offsets[-1], offsets[:-1], np.concatenate(indices), np.concatenate(weights)
    )
    highs.run()

    solution = highs.getSolution()
    if not solution.value_valid:
        return {}, False
    values = np.array(solution.col_value)
    choice = {variable: int(values[own].argmax()) for variable, own in columns.items()}
    return choice, highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
