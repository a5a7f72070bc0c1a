"""What the samples show of each tensor, and the integers that then stand for it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from layoutopt.graph.model import Array, Value
from layoutopt.quantising.masks import MASKING
from layoutopt.quantising.rounding import largest_code
from layoutopt.quantising.store import Store

Feeds = dict[str, Any]
_BITS_DROPPED = 20
"""Of a float32. What is left numbers its bin: eight to each power of two."""
_BINS, _LEAST_RANGE = 1 << (32 - _BITS_DROPPED), 1e-4
_LEAST_HEADROOM, _MOST_HEADROOM = 1.1, 2
_MOST_COUNTED = 1 << 16


class Grid(NamedTuple):
    """`value = (code - zero) * scale`"""

    scale: float
    zero: int
    dtype: str

    @staticmethod
    def over(low: float, high: float, bits: int) -> "Grid":
        """Zero is always among its values."""
        low, high = min(low, 0), max(high, 0, min(low, 0) + _LEAST_RANGE)
        scale = (high - low) / (2**bits - 1)
        return Grid(float(np.float32(scale)), round(-low / scale), f"uint{bits}")

    @staticmethod
    def signed(size: float) -> "Grid":
        return Grid(float(np.float32(max(size, _LEAST_RANGE) / largest_code(16))), 0, "int16")

    def codes(self, numbers: Array) -> Array:
        limits = np.iinfo(self.dtype)
        exact = np.clip(numbers.astype(np.float64) / self.scale + self.zero, limits.min, limits.max)
        return np.asarray(np.rint(exact), self.dtype)


@dataclass
class Spread:
    """Of a tensor's elements, without those that are masked."""

    is_masked: bool = False
    low: float = 0
    high: float = 0
    narrowest: float = math.inf
    """The least range that one sample had."""
    counts: Array = field(default_factory=lambda: np.zeros(_BINS))

    def add(self, numbers: Array) -> None:
        numbers = numbers[numbers > MASKING] if self.is_masked else numbers.ravel()
        low, high = float(numbers.min(initial=0)), float(numbers.max(initial=0))
        self.low, self.high = float(np.minimum(self.low, low)), float(np.maximum(self.high, high))  # a NaN stays
        self.narrowest = min(self.narrowest, high - low)
        # The bulk is sampled. The tails are counted whole, as they decide what clipping costs.
        step, edge = numbers.size // _MOST_COUNTED | 1, max(-self.low, self.high) / 8
        bulk, tails = numbers[::step], numbers[np.abs(numbers) > edge] if step > 1 else numbers[:0]
        self.counts += step * _counted(bulk[np.abs(bulk) <= edge] if step > 1 else bulk) + _counted(tails)

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.high - self.low))

    def range_for(self, bits: int) -> tuple[float, float]:
        """With 16 bits, rounding costs little beside what data beyond the samples would. With 8, the least error."""
        if self.low % 1 == self.high % 1 == 0:  # as for flags, which then stay exact
            return self.low, self.high
        if bits > 8:
            unsteadiness = (self.high - self.low) / max(self.narrowest, _LEAST_RANGE)
            headroom = min(_LEAST_HEADROOM * max(unsteadiness, 1) ** 2, _MOST_HEADROOM)
            return self.low * headroom, self.high * headroom
        (middles, counts), shares = self._histogram(), np.geomspace(1, 0.2, 12)
        lows, highs = (side.reshape(-1, 1) for side in np.meshgrid(self.low * shares, self.high * shares))
        errors = (middles - np.clip(middles, lows, highs)) ** 2 + (middles != 0) * ((highs - lows) / 255) ** 2 / 12
        best = int(np.argmin(errors @ counts))
        return lows[best].item(), highs[best].item()

    def noise_at(self, grid: Grid) -> float:
        """Over the power of the signal."""
        middles, counts = self._histogram()
        return float(grid.scale**2 / 12 * counts.sum() / max(middles**2 @ counts, 1e-30))

    def _histogram(self) -> tuple[Array, Array]:
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        middles = (bins << _BITS_DROPPED | (bins % (_BINS // 2) > 0) << _BITS_DROPPED - 1).astype(np.uint32)
        return np.clip(middles.view(np.float32).astype(np.float64), self.low, self.high), self.counts[bins]


def _counted(numbers: Array) -> Array:
    return np.bincount(np.ascontiguousarray(numbers).view(np.uint32) >> _BITS_DROPPED, minlength=_BINS)


@dataclass
class Channels:
    """Of a layer's input, along the axis that its weight sums over."""

    axis: int
    has_products: bool = False
    count: int = 0
    sums: Any = 0
    largest: Any = 0
    products: Any = 0
    """The sum of each channel times each other."""

    def add(self, numbers: Array) -> None:
        rows = np.moveaxis(numbers, self.axis, -1).reshape(-1, numbers.shape[self.axis])
        self.count, self.sums = self.count + len(rows), self.sums + rows.sum(0, dtype=np.float64)
        self.largest = np.maximum(self.largest, np.abs(rows).max(0, initial=0))
        self.products = self.products + rows.T @ rows if self.has_products else 0


def observe(store: Store, watchers: Mapping[Value, list[Callable[[Array], None]]], samples: Iterable[Feeds]) -> None:
    """Runs the float model, and shows each of these tensors to its watchers."""
    made = [value.name for value in watchers if value.producer and value.name not in store.output_names]
    session = store.session(store.model(store.protos.values(), made))
    for feeds in samples:
        tensors = feeds | dict(zip([*store.output_names, *made], session.run(feeds), strict=True))
        for value, own in watchers.items():
            for watch in own if value.name in tensors else ():
                watch(tensors[value.name])
