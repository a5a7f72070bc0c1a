"""An NPU holds a tensor in tiles of 8 rows, 4 columns and 32 channels, which are its last three axes."""

import math
from collections.abc import Sequence

ROWS, COLUMNS, CHANNELS = 8, 4, 32


def tiles_in(shape: Sequence[int]) -> int:
    """A list of tokens, which has no rows, is spread over whole tiles."""
    *outer, rows, columns, channels = (1, 1, 1, *shape)
    if rows == 1 or len(shape) < 4:
        return math.ceil(math.prod(outer) * rows * columns / (ROWS * COLUMNS)) * math.ceil(channels / CHANNELS)
    return math.prod(outer) * math.ceil(rows / ROWS) * math.ceil(columns / COLUMNS) * math.ceil(channels / CHANNELS)
