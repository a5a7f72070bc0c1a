"""The problem: each variable takes one of its candidates, and things that they share may have to be copied."""

import math
from collections.abc import Sequence
from typing import NamedTuple

FORBIDDEN = math.inf


class Use(NamedTuple):
    variable: int
    forms: tuple[int, ...]
    """The form that each of the variable's candidates makes or needs."""


class Shared(NamedTuple):
    """Something made in one form. It pays once for each form that is needed, however many need that form."""

    maker: Use
    users: tuple[Use, ...]
    prices: tuple[tuple[float, ...], ...]
    """By the form made, then the form needed."""


class Problem(NamedTuple):
    """Costs are whole numbers, and candidate 0 of every variable together make a choice that is allowed."""

    costs: Sequence[tuple[int, ...]]
    """By variable, then candidate."""
    tie_breaks: Sequence[tuple[int, ...]]
    """Small costs that decide only between choices that cost the same."""
    shared: Sequence[Shared]

    def cost(self, choice: Sequence[int]) -> float:
        total: float = sum(costs[pick] for costs, pick in zip(self.costs, choice, strict=True))
        for maker, users, prices in self.shared:
            row = prices[maker.forms[choice[maker.variable]]]
            total += sum(row[form] for form in {use.forms[choice[use.variable]] for use in users})
        return total
