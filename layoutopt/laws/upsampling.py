"""Repeats each element along some axes, by Resizes of images."""

import math
from collections.abc import Mapping

import numpy as np

from layoutopt.engine import Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, rank, require


def repeated(x: Value, times: Mapping[int, int], op: Sketch) -> Value:
    require(op.opset >= 11, times)
    if rank(x) == 4 and set(times) <= {2, 3}:
        return _resized(x, times.get(2, 1), times.get(3, 1), op)
    if rank(x) == 4 and set(times) == {1, 2}:
        return op.transpose(_resized(op.transpose(x, (0, 3, 1, 2)), times[1], times[2], op), (0, 2, 3, 1))
    left = dict(times)
    while left:
        axis, (batch, *_), sizes = max(left), known_shape(x), [0, *fixed_shape(x, 1)]
        require(min(left) >= 2)
        if axis == rank(x) - 1 and rank(x) > 3:
            axis, across = axis - 1, left.pop(axis)
        else:
            across = 1
        down = left.pop(axis, 1)
        image = op.reshape(x, (batch, math.prod(sizes[1:axis]), sizes[axis], math.prod(sizes[axis + 1 :])))
        sizes[axis], sizes[-1] = sizes[axis] * down, sizes[-1] * across * (down if axis == rank(x) - 1 else 1)
        x = op.reshape(_resized(image, down, across, op), (batch, *sizes[1:]))
    return x


def _resized(image: Value, down: int, across: int, op: Sketch) -> Value:
    roi, scales = None if op.opset >= 13 else np.empty(0, np.float32), np.array([1, 1, down, across], float)
    return op.Resize(image, roi, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
