"""Decides whether two values are the same but for rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutopt.interface import ports
from layoutopt.interface.ports import Data

_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_RTOL_OF_SMALLER_FLOATS = 0.125
_LOOSEST_RTOL = 0.2
_RTOL_AFTER_QUANTISING = 2e-2
_SAMPLE = 2**14
_CHUNK = 2**20
_CLEAR_MOVE = 10  # tolerances


@dataclass(frozen=True)
class Tolerance:
    """`rtol` and `atol` are the user's. The rest says what the values went through since they were last the same."""

    rtol: float | None = None
    atol: float | None = None
    coarsest_rtol: float = 0.0
    quantisations: int = 0
    noise: float = 0.0
    factor: float = 1.0

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def bounds(self, want: np.ndarray) -> tuple[float, float]:
        """An element may be off by the first number times its size, plus the second."""
        if not ports.is_float(want.dtype):
            return 0.0, (self.atol or 0.0) if ports.is_integer(want.dtype) else 0.0
        if self.atol is not None:
            return self.rtol or 0.0, self.atol
        if self.rtol is not None:
            return self.rtol, self.rtol * _scale(want)
        rtol = min(max(default_rtol(want.dtype) * self.factor, self.coarsest_rtol), _LOOSEST_RTOL)
        smallest = float(np.finfo(want.dtype).smallest_subnormal) if want.dtype.name in ("float16", "float32") else 0.0
        return rtol, max(rtol * _scale(want), self.noise, 2 * smallest)


@dataclass(frozen=True)
class Closeness:
    """`problem` is None if the values agree."""

    error: float = 0.0
    problem: str | None = None


def default_rtol(dtype: np.dtype) -> float:
    return _RTOL.get(dtype.name, _RTOL_OF_SMALLER_FLOATS)


def judge(want: Data, got: Data, tolerance: Tolerance) -> Closeness:
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = (np.array([each[key] for key in want], np.float32) for each in (want, got))
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        items = [judge(*pair, tolerance) for pair in zip(want, got, strict=True)]
        problem = next((item.problem for item in items if item.problem), None)
        return Closeness(max((item.error for item in items), default=0.0), problem)
    if want is None and got is None:
        return Closeness()
    if not isinstance(want, np.ndarray) or _describe(want) != _describe(got):
        return Closeness(problem=f"is {_describe(got)}, was {_describe(want)}")
    if np.array_equal(want, got):
        return Closeness()
    if want.dtype.kind == "O":
        return Closeness(problem=f"{np.count_nonzero(want != got)} of {want.size} strings differ")
    return _judge_numbers(want.ravel(), got.ravel(), tolerance)


def _judge_numbers(want: np.ndarray, got: np.ndarray, tolerance: Tolerance) -> Closeness:
    rtol, atol = tolerance.bounds(want)
    largest, total, beyond, misplaced = 0.0, 0.0, 0, 0
    for start in range(0, want.size, _CHUNK):
        raw_a, raw_b = want[start : start + _CHUNK], got[start : start + _CHUNK]
        with np.errstate(all="ignore"):
            a, b = raw_a.astype(np.float64), raw_b.astype(np.float64)
            finite = np.isfinite(a) & np.isfinite(b)
            misplaced += int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
            errors = np.nan_to_num(np.where(finite, np.abs(a - b), 0.0))
            if ports.is_integer(want.dtype):
                errors = np.maximum(errors, raw_a != raw_b)  # float64 cannot tell large integers apart
            beyond += int(np.count_nonzero(errors > atol + rtol * np.abs(a)))
            largest, total = max(largest, float(errors.max())), total + float(errors.sum())
    if misplaced:
        return Closeness(largest, f"NaN or infinity differs in {misplaced} of {want.size} places")
    if not beyond or (tolerance.quantisations and _are_flipped_steps(want, largest, total, tolerance.quantisations)):
        return Closeness(largest)
    return Closeness(largest, f"{beyond} of {want.size} values differ, by up to {largest:.3g}")


def _are_flipped_steps(want: np.ndarray, largest: float, total: float, quantisations: int) -> bool:
    """A value on the edge between two steps may fall either way. That is rare, while a mistake moves most values."""
    is_code = ports.is_integer(want.dtype) and want.dtype.itemsize <= 2
    if not is_code and not ports.is_float(want.dtype):
        return False
    if is_code and quantisations == 1:
        return largest <= 1 and total <= max(2, want.size / 10)
    levels = np.unique(want.astype(np.float64))
    levels = levels[np.isfinite(levels)]
    is_on_a_grid = 1 < len(levels) <= want.size / 4
    step = 1.0 if is_code else float(np.diff(levels).min()) if is_on_a_grid else 0.0
    allowed = max(1.01 * step, _RTOL_AFTER_QUANTISING * float(np.abs(levels).max(initial=0)))
    return largest <= allowed and total <= allowed * max(2, want.size / 4)


def _scale(values: np.ndarray) -> float:
    """The size of the larger values. The very largest would let one outlier hide errors in all the rest."""
    flat = values.ravel()
    if flat.size > _SAMPLE:
        flat = flat[np.random.default_rng(0).integers(0, flat.size, _SAMPLE)]
    sizes = np.abs(flat.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.9)) if sizes.size else 0.0


def blindness(values: Sequence[Data], others: Sequence[Data]) -> str | None:
    """Why a tensor with these values would hide a mistake. `others` are what the first becomes on other inputs."""
    arrays = [array for array in ports.arrays_in(list(values)) if array.size]
    if not arrays:
        return "is empty"
    if all(ports.is_float(array.dtype) and np.isnan(array).all() for array in arrays):
        return "is all NaN"
    if all(array.size > 1 and (array == array.flat[0]).all() for array in arrays):
        return "is constant"
    if others and not any(judge(values[0], other, Tolerance(factor=_CLEAR_MOVE)).problem for other in others):
        return "does not move with the input"
    return None


def _describe(value: Data) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{ports.spell(value.shape)}"
    return "absent" if value is None else f"a {'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
