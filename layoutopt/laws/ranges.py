"""Whether factors can go into a weight that may yet be quantised with one scale for all its elements."""

import numpy as np

from layoutopt.engine import Array

_WORST_COLUMN, _ALL_COLUMNS = 2, 1.1


def keeps_its_precision(largest: Array, factors: Array) -> bool:
    """`largest` has the largest weight of each row or column that gets a factor.

    The rounding step follows the largest weight of all. Against what they add to the result, no column may lose more
    than one bit by that, and all together hardly any.
    """
    sizes = np.abs(factors)
    step, old_step = (largest * sizes).max(), largest.max()
    return bool(step <= old_step * min(_WORST_COLUMN * sizes.min(), _ALL_COLUMNS * np.sqrt(np.mean(sizes**2))))
