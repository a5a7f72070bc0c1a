"""The problem: each variable takes one of its candidates, and things that they share may have to be copied."""

import math
from collections.abc import Sequence
from typing import NamedTuple

FORBIDDEN = math.inf


class Use(NamedTuple):
    variable: int
    storages: tuple[int, ...]
    """The storage that each of the variable's candidates makes or needs."""


class Shared(NamedTuple):
    """Something made in one storage. It pays once for each storage that is needed, however many need that storage."""

    maker: Use
    users: tuple[Use, ...]
    prices: tuple[tuple[float, ...], ...]
    """By the storage made, then the storage needed."""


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
            row = prices[maker.storages[choice[maker.variable]]]
            total += sum(row[storage] for storage in {use.storages[choice[use.variable]] for use in users})
        return total
