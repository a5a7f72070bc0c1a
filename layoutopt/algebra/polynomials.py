"""Polynomials in a tensor and its statistics, whose coefficients are arrays that broadcast."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

Coefficient: TypeAlias = np.ndarray[Any, Any]
_MOST_TERMS = 8


class Term(NamedTuple):
    """The power of each unknown."""

    x: int = 0
    mean: int = 0
    squares: int = 0
    spread: int = 0


Polynomial: TypeAlias = dict[Term, Coefficient]
ONE, UNIT = Term(), np.ones(())


def is_near(a: Coefficient, b: Coefficient) -> bool:
    return bool(np.allclose(a, b, rtol=1e-6, atol=0))


def is_variance(polynomial: Polynomial) -> bool:
    variance = {Term(squares=1): UNIT, Term(mean=2): -UNIT}
    return polynomial.keys() == variance.keys() and all(is_near(polynomial[t], n) for t, n in variance.items())


def plus(a: Polynomial, b: Polynomial) -> Polynomial:
    """Terms that cancel but for the rounding of a constant are dropped."""
    total = a | {term: a.get(term, 0) + number for term, number in b.items()}
    gone = {term for term in a.keys() & b.keys() if is_near(a[term], -b[term])}
    if len(total) > _MOST_TERMS or not all(np.isfinite(number).all() for number in total.values()):
        raise OverflowError
    return {term: np.asarray(n) for term, n in total.items() if term not in gone and (term != ONE or np.any(n))}


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for first, number in a.items():
        for second, factor in b.items():
            total = plus(total, {Term(*map(sum, zip(first, second, strict=True))): number * factor})
    return total
