"""Decides whether two values are the same but for rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from layoutopt.interface import ports
from layoutopt.interface.ports import Data
from layoutopt.verification.judging.scales import Scales
from layoutopt.verification.judging.tolerance import LOOSEST_RTOL, Tolerance

_RTOL_AFTER_QUANTISING = 2e-2
_CHUNK = 2**20
_CLEAR_MOVE = 10  # tolerances
_WIDE = 0.1  # of a value's scale
_SWAYS, _SHARE_SWAYED = 8, 0.9


@dataclass(frozen=True)
class Closeness:
    """`problem` is None if the values agree."""

    error: float = 0.0
    problem: str | None = None
    is_doubtful: bool = False
    """Some agree only at the scale of larger ones, as they would if a large term hid a mistake in a small one."""
    is_wide: bool = False


def judge(want: Data, got: Data, tolerance: Tolerance, sway: np.ndarray | None = None) -> Closeness:
    """`sway` is how far each value moves when its operands are rounded another way."""
    if isinstance(want, dict) and isinstance(got, dict) and want.keys() == got.keys():
        want, got = (np.array([each[key] for key in want], np.float32) for each in (want, got))
    if isinstance(want, list) and isinstance(got, list) and len(want) == len(got):
        items = [judge(*pair, tolerance) for pair in zip(want, got, strict=True)]
        problem = next((item.problem for item in items if item.problem), None)
        error = max((item.error for item in items), default=0.0)
        return Closeness(error, problem, any(item.is_doubtful for item in items), any(item.is_wide for item in items))
    if want is None and got is None:
        return Closeness()
    if not isinstance(want, np.ndarray) or _describe(want) != _describe(got):
        return Closeness(problem=f"is {_describe(got)}, was {_describe(want)}", is_wide=True)
    if np.array_equal(want, got):
        return Closeness()
    if want.dtype.kind == "O":
        return Closeness(problem=f"{np.count_nonzero(want != got)} of {want.size} strings differ", is_wide=True)
    with np.errstate(all="ignore"):
        return _judge_numbers(want, got, tolerance, sway)


def _judge_numbers(want: np.ndarray, got: np.ndarray, tolerance: Tolerance, sway: np.ndarray | None) -> Closeness:
    scales, rtol = Scales.of(want), tolerance.relative(want.dtype)
    floor = tolerance.floor(want.dtype, scales.overall)
    largest, total, misplaced, places, errors = _survey(want.ravel(), got.ravel(), rtol, floor)
    if misplaced:
        return Closeness(largest, f"NaN or infinity differs in {misplaced} of {want.size} places", is_wide=True)
    if not places.size:
        return Closeness(largest)
    sizes, own = np.abs(want.ravel()[places].astype(np.float64)), scales.at(want, places)
    beyond = errors > rtol * (sizes + own * (tolerance.atol is None))
    if not beyond.any():
        return Closeness(largest, is_doubtful=not tolerance.is_given)
    ceiling, worst = scales.ceiling(sizes[beyond].max()), float(errors[beyond].max())
    if tolerance.quantisations and _are_flipped_steps(want, ceiling, largest, total, tolerance.quantisations):
        return Closeness(largest)
    sway = np.zeros(()) if sway is None else sway
    # Where the sway is as large as the values, it would excuse anything.
    is_excusable = worst <= min(_SWAYS * sway.max(), LOOSEST_RTOL * scales.overall)
    if is_excusable and np.mean(errors[beyond] <= _SWAYS * np.take(sway, places[beyond])) >= _SHARE_SWAYED:
        return Closeness(largest)
    problem = f"{np.count_nonzero(beyond)} of {want.size} values differ, by up to {worst:.3g}"
    return Closeness(largest, problem, is_wide=worst > _WIDE * scales.overall)


def _survey(
    want: np.ndarray, got: np.ndarray, rtol: float, floor: float
) -> tuple[float, float, int, np.ndarray, np.ndarray]:
    """The largest and the total error, the misplaced NaNs and infinities, and the places and errors beyond `floor`."""
    largest, total, misplaced, places, excesses = 0.0, 0.0, 0, [], []
    for start in range(0, want.size, _CHUNK):
        raw_a, raw_b = want[start : start + _CHUNK], got[start : start + _CHUNK]
        a, b = raw_a.astype(np.float64), raw_b.astype(np.float64)
        errors = np.abs(a - b)
        if not np.isfinite(errors).all():
            finite = np.isfinite(a) & np.isfinite(b)
            misplaced += int(np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))))
            errors = np.nan_to_num(np.where(finite, errors, 0.0))
        if ports.is_integer(want.dtype):
            errors = np.maximum(errors, raw_a != raw_b)  # float64 cannot tell large integers apart
        found = np.flatnonzero(errors > floor + rtol * np.abs(a))
        places.append(start + found)
        excesses.append(errors[found])
        largest, total = max(largest, float(errors.max())), total + float(errors.sum())
    return largest, total, misplaced, np.concatenate(places), np.concatenate(excesses)


def _are_flipped_steps(want: np.ndarray, ceiling: float, largest: float, total: float, quantisations: int) -> bool:
    """A value on the edge between two steps may fall either way. That is rare, while a mistake moves most values."""
    is_code = ports.is_integer(want.dtype) and want.dtype.itemsize <= 2
    if not is_code and not ports.is_float(want.dtype):
        return False
    if is_code and quantisations == 1:
        return largest <= 1 and total <= max(2, want.size / 10)
    levels = np.unique(want.astype(np.float64))
    levels = levels[np.abs(levels) < ceiling]
    is_on_a_grid = 1 < len(levels) <= want.size / 4
    step = 1.0 if is_code else float(np.diff(levels).min()) if is_on_a_grid else 0.0
    allowed = max(1.01 * step, _RTOL_AFTER_QUANTISING * float(np.abs(levels).max(initial=0)))
    return largest <= allowed and total <= allowed * max(2, want.size / 4)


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
