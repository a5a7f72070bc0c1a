"""Feeds of several sizes, and how many of an answer's digits are right. For tests and benchmarks on a chip."""

import numpy as np
from onnx import helper

# The spread and the mean of floats, and the spread of integers.
SIZES = {
    "small": (0.02, 0, 3),
    "ordinary": (1, 0, 50),
    "large": (30, 0, 3000),
    "huge": (1000, 0, 10**7),
    "offset": (10, 200, 10**5),
}
EXACT = 99


def draw(model, size, bounds=None):
    """Floats that float16 holds exactly. `bounds` names the inputs that must stay between two numbers."""
    rng, (spread, mean, whole_spread), feeds = np.random.default_rng(list(SIZES).index(size)), SIZES[size], {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.elem_type), [d.dim_value for d in tensor.shape.dim]
        if value.name in (bounds or {}):
            numbers = rng.uniform(*bounds[value.name], shape)
        else:
            numbers = rng.normal(*((mean, spread) if dtype.kind == "f" else (0, whole_spread)), shape)
        numbers = (
            numbers.astype(np.float16) if dtype.kind == "f" else numbers > 0 if dtype.kind == "b" else numbers // 1
        )
        feeds[value.name] = np.asarray(numbers, dtype)
    return feeds


def decibels(wanted, got):
    """Signal over noise, of the worst output; 20 is a digit. It counts only what float16 can hold, and not its rounding."""
    return min(map(_decibels, wanted, got))


def _decibels(want, got):
    if want.shape != got.shape or want.dtype.kind != "f":
        return EXACT if np.array_equal(want, got) else 0
    fits = np.abs(want) <= np.finfo(np.float16).max
    want, got = want[fits].astype(float), got[fits].astype(float)
    errors = (np.abs(want - got) - np.finfo(np.float16).smallest_subnormal).clip(0)
    with np.errstate(all="ignore"):
        ratio = 10 * np.log10(np.sum(want**2) / np.sum(errors**2)) if errors.any() else EXACT
    return int(np.clip(np.nan_to_num(ratio, nan=-EXACT), -EXACT, EXACT))
