"""Signal to noise, summed up over samples."""

import math
from collections.abc import Sequence

import numpy as np

from layoutopt.interface import ports

_MOST_DB = 150.0
"""Beyond what float32 can tell. It stands for no noise at all, as JSON has no infinity."""
STANDS_FOR_INFINITY = 1e30
"""As in a mask. No chip has such values, and beside them all others would count for nothing."""


def snr(want: Sequence[ports.Data], got: Sequence[ports.Data]) -> float:
    """Of the weakest output of one run, in dB. 20 dB are one digit."""
    return min((decibels(*powers(*pair)) for pair in zip(want, got, strict=True)), default=_MOST_DB)


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return _MOST_DB
    ratio = signal / noise
    return round(min(max(10 * math.log10(ratio), -_MOST_DB), _MOST_DB), 1) if ratio > 0 else -_MOST_DB


def powers(exact: ports.Data, rounded: ports.Data) -> tuple[float, float]:
    """Signal and noise of one output. A label or an index counts as 1, and as 1 of noise too if it differs."""
    want, got = (
        np.concatenate([a.ravel() for a in ports.arrays_in(data)] or [np.empty(0)]) for data in (exact, rounded)
    )
    both = min(want.size, got.size)  # as for detections, of which either model may find more
    if not ports.is_float(want.dtype):
        return want.size, int(np.sum(want[:both] != got[:both])) + abs(want.size - got.size)
    want, got = (np.pad(a.astype(np.float64), (0, max(want.size, got.size) - a.size)) for a in (want, got))
    counts = np.abs(want) < STANDS_FOR_INFINITY
    return float(np.sum(want[counts] ** 2)), float(np.sum((got[counts] - want[counts]) ** 2))
