"""Tells a lower cost from noise. The costs of two models come in pairs, each taken in one round."""

import math
from collections.abc import Sequence
from statistics import median

LEAD = 0.01
"""The share by which a contestant must be cheaper to be looked at further."""
WIN = 0.03
_DEVIATIONS = 2.5
_LOPSIDED = 0.25


def is_below(new: float, old: float, margin: float) -> bool:
    return new < old - margin * abs(old)


def is_steady(costs: Sequence[float]) -> bool:
    return len(costs) > 1 and min(costs) == max(costs)


def is_lopsided(costs: Sequence[Sequence[float]]) -> bool:
    """Whether one model's worst round is far below another's best."""
    return is_below(min(map(max, costs)), max(map(min, costs)), _LOPSIDED)


def leads(new: Sequence[float], old: Sequence[float], margin: float = LEAD) -> bool:
    """In the typical round. Both models meet the same machine there, however its speed wanders."""
    if is_steady(new) and is_steady(old):
        return new[0] < old[0]
    return median(b - margin * abs(b) - a for a, b in zip(new, old, strict=True)) > 0


def wins(new: Sequence[float], old: Sequence[float]) -> bool:
    """By a margin, also in the best run, and in more rounds than chance explains: a sign test."""
    rounds, won = len(new), sum(a < b for a, b in zip(new, old, strict=True))
    is_best = is_below(min(new), min(old), 0 if is_steady(new) and is_steady(old) else WIN)
    return is_best and leads(new, old, WIN) and won >= min(rounds, (rounds + _DEVIATIONS * math.sqrt(rounds)) / 2)
