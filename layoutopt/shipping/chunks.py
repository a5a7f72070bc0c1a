"""Runs a stage in overlapping chunks of one length, and finds out how far those have to overlap."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from layoutopt.errors import UsageError
from layoutopt.interface.ports import Values
from layoutopt.runtimes import noise
from layoutopt.runtimes.reference import RunError

Run = Callable[[Values], Values]
_UNSEEN = 1e-5
"""Of an output's largest value. Rounding alone makes about a tenth of that."""
_LEAST_DB = 60


@dataclass(frozen=True)
class Chunks:
    """Lengths count steps of the inputs. docs/splitting.md describes the fields."""

    length: int
    overlap: int
    input_axes: dict[str, int]
    output_axes: dict[str, int]
    output_steps: dict[str, int]
    snr: float | None = None
    padded_snr: float | None = None

    def cut(self, feeds: Values) -> Iterator[tuple[Values, int, int]]:
        """Each chunk's feeds, and from where to where its result counts. The last chunk ends with the input."""
        total, done = max(np.shape(feeds[name])[axis] for name, axis in self.input_axes.items()), 0
        while True:
            start = max(0, min(done - self.overlap, total - self.length))
            end = total if start + self.length >= total else start + self.length - self.overlap
            yield _window(feeds, self.input_axes, start, self.length), done - start, end - start
            if (done := end) == total:
                return

    def run(self, run: Run, feeds: Values) -> Values:
        parts = [self.part_of(run(chunk), first, last) for chunk, first, last in self.cut(feeds)]
        return {name: np.concatenate([part[name] for part in parts], axis) for name, axis in self.output_axes.items()}

    def part_of(self, outputs: Values, first: int, last: int) -> Values:
        return {
            name: outputs[name].take(range(first * steps, last * steps), self.output_axes[name])
            for name, steps in self.output_steps.items()
        }


def _window(feeds: Values, axes: Mapping[str, int], start: int, length: int) -> Values:
    """Zeros fill what is missing."""
    window = dict(feeds)
    for name, axis in axes.items():
        part = np.moveaxis(feeds[name], axis, 0)[start : start + length]
        part = np.concatenate([part, np.zeros((length - len(part), *part.shape[1:]), part.dtype)])
        window[name] = np.ascontiguousarray(np.moveaxis(part, 0, axis))
    return window


def find_chunks(title: str, run: Run, feeds: Values, free: Mapping[str, Sequence[int]], length: int) -> Chunks:
    """Along the longest of the inputs' `free` axes that the outputs grow with."""
    for size in sorted({feeds[name].shape[axis] for name, axes in free.items() for axis in axes} - {0}, reverse=True):
        axes = {name: axis for name in free for axis in free[name] if feeds[name].shape[axis] == size}
        long = feeds | {name: feeds[name].take(range(2 * length + 1), at, mode="wrap") for name, at in axes.items()}
        with suppress(RunError):
            if chunks := _along(axes, run, long, length):
                return _with_overlap(title, chunks, run, long)
    raise UsageError(
        f"{title} cannot run in chunks, as its outputs do not grow by whole steps with its inputs; drop --chunk, "
        "or cut with --at where they do"
    )


def _along(axes: dict[str, int], run: Run, long: Values, length: int) -> Chunks | None:
    short, longer = (run(_window(long, axes, 0, steps)) for steps in (length, length + 1))
    output_axes, output_steps = {}, {}
    for name, array in short.items():
        growth = np.subtract(longer[name].shape, array.shape) if isinstance(array, np.ndarray) else np.zeros(0)
        if np.count_nonzero(growth) != 1 or array.shape[growth.argmax()] != growth.max() * length:
            return None
        output_axes[name], output_steps[name] = int(growth.argmax()), int(growth.max())
    return Chunks(length, 0, axes, output_axes, output_steps)


def _with_overlap(title: str, chunks: Chunks, run: Run, long: Values) -> Chunks:
    """A chunk from the middle of a long input differs from the whole as far as its ends reach."""
    whole, length = run(long), chunks.length
    for start in (length // 2, length // 2 + 1, length):
        want, got = chunks.part_of(whole, start, start + length), run(_window(long, chunks.input_axes, start, length))
        for name, axis in chunks.output_axes.items():
            wrong = _wrong_steps(want[name], got[name], axis, length)
            reach = int(np.minimum(wrong + 1, length - wrong).max(initial=0))
            chunks = replace(chunks, overlap=max(chunks.overlap, reach))
    if 2 * chunks.overlap >= length or (snr := _snr(whole, chunks.run(run, long))) < _LEAST_DB:
        raise UsageError(
            f"in chunks of {length}, {title} does not give what it gives whole, as a result depends on steps that are "
            "further away; pass a longer --chunk, or cut with --at behind the layers that reach that far"
        )
    short = _window(long, chunks.input_axes, 0, (length + 1) // 2)
    return replace(chunks, snr=snr, padded_snr=_snr(run(short), chunks.run(run, short)))


def _wrong_steps(want: Any, got: Any, axis: int, length: int) -> Any:
    want, got = (np.moveaxis(array, axis, 0).reshape(length, -1).astype(float) for array in (want, got))
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.flatnonzero(~np.isclose(got, want, 0, _UNSEEN * largest, equal_nan=True).all(1))


def _snr(want: Values, got: Values) -> float:
    return noise.snr(list(want.values()), [got[name] for name in want])
