"""Whether a new weight keeps its digits: in float16, and quantised with one scale for all its elements."""

import numpy as np

from layoutopt.engine import Array

_HALF = np.finfo(np.float16)
_WORST_COLUMN, _ALL_COLUMNS = 2, 1.1


def keeps_its_precision(largest: Array, factors: Array) -> bool:
    """`largest` has the largest weight of each row or column that gets a factor.

    The rounding step follows the largest weight of all. Against what they add to the result, no column may lose more
    than one bit by that, and all together hardly any.
    """
    sizes = np.abs(factors)
    step, old_step = (largest * sizes).max(), largest.max()
    return bool(step <= old_step * min(_WORST_COLUMN * sizes.min(), _ALL_COLUMNS * np.sqrt(np.mean(sizes**2))))


def fits_halves(weight: Array, bias: Array) -> bool:
    """An NPU makes float16 of both."""
    largest = np.abs(weight).max(initial=0)
    return bool(16 * _HALF.tiny <= largest <= _HALF.max and np.abs(bias).max(initial=0) <= _HALF.max)
