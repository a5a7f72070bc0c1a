"""Shares the difference between an original's cost and its result's among the forms that were applied."""

from collections import defaultdict
from typing import NamedTuple

from layoutopt.report.measurement import Reading


class Gain(NamedTuple):
    form: str | None
    """None for the rest: the nodes that no form changed, and those that the runtime adds."""
    before: float
    after: float
    was_on_cpu: bool = False
    """Whether the original left some of its nodes to the CPU, where an estimate does not count them."""


def gains(original: Reading, result: Reading) -> list[Gain]:
    """The largest first, and the rest last. They add up to both costs, as a node's forms share it equally."""
    if not (original.nodes and result.nodes and original.cost and result.cost):
        return []
    forms_at = {node.name: node.forms for node in result.nodes}
    sums = defaultdict[str, list[float]](lambda: [0, 0])
    for side, nodes in enumerate((original.nodes, result.nodes)):
        for node in nodes:
            for form in (forms := forms_at.get(node.name, ())):
                sums[form][side] += node.cost / len(forms)
    digits = 0 if min(original.cost, result.cost) >= 1000 else 4  # so that the figures add up as printed, too
    rescued = {form for node in original.refused or () for form in forms_at.get(node.name, ())}
    rows = [Gain(form, round(old, digits), round(new, digits), form in rescued) for form, (old, new) in sums.items()]
    rows = [row for row in rows if row.before or row.after]
    rest = Gain(None, original.cost - sum(row.before for row in rows), result.cost - sum(row.after for row in rows))
    return [*sorted(rows, key=lambda row: row.after - row.before), rest] if rows else []
