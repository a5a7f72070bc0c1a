"""The size against which a value's error is measured: that of the values which it was computed like."""

from dataclasses import dataclass

import numpy as np

_SAMPLE = 2**14
_GAP = 100  # no values between one size and this many times it: a mask, or another quantity
_LEAST_PEERS = 16  # in a slice that has a scale of its own
_LEAST_KIND = 4


@dataclass(frozen=True)
class Scales:
    """A tensor's values fall into kinds, where their sizes leave wide gaps. `limits` lie between the kinds."""

    limits: np.ndarray
    of_kinds: np.ndarray
    overall: float

    @staticmethod
    def of(values: np.ndarray) -> "Scales":
        flat = values.ravel()
        if flat.size > _SAMPLE:
            flat = flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLE)]
        sizes = np.abs(flat.astype(np.float64))
        sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
        starts = np.flatnonzero(sizes[1:] / _GAP > sizes[:-1]) + 1
        starts = starts[starts >= max(_LEAST_KIND, sizes.size // 100)]  # some values are near 0 by chance
        return Scales(sizes[starts] / 10, np.array(list(map(_typical, np.split(sizes, starts)))), _typical(sizes))

    def at(self, values: np.ndarray, places: np.ndarray) -> np.ndarray:
        """For the values at these flat places: their kind's scale, or less if a whole slice through them is smaller."""
        scales = self.of_kinds[np.searchsorted(self.limits, np.abs(values.ravel()[places].astype(np.float64)))]
        axes = [axis for axis, size in enumerate(values.shape) if 1 < size <= values.size / _LEAST_PEERS]
        sizes = np.abs(values.astype(np.float32 if values.itemsize < 8 else np.float64)) if axes else values
        for axis in axes:
            largest = np.fmax.reduce(sizes, tuple(other for other in range(values.ndim) if other != axis))
            indices = places // int(np.prod(values.shape[axis + 1 :])) % values.shape[axis]
            scales = np.fmin(scales, np.where(largest > 0, largest, np.inf)[indices])
        return np.asarray(scales)

    def ceiling(self, size: float) -> float:
        """Where the kind ends that holds a value of this size."""
        return float(np.append(self.limits, np.inf)[np.searchsorted(self.limits, size)])


def _typical(sizes: np.ndarray) -> float:
    """The size of the larger values. The very largest would let one outlier hide errors in all the rest."""
    return float(np.quantile(sizes, 0.9, method="lower")) if sizes.size else 0.0
