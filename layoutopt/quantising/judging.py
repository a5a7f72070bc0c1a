"""How close a quantised model's outputs come to the original's."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from layoutopt.errors import UsageError
from layoutopt.graph.model import Array
from layoutopt.quantising.statistics import Feeds
from layoutopt.runtimes.noise import STANDS_FOR_INFINITY, decibels, powers

Metric: TypeAlias = Callable[[list[Any], list[Any]], float]
"""Of one sample's outputs: the original's, and the quantised model's. Higher is better."""
_GAP, _LEAST_PEERS = 20, 16
_LEAST_SHARE = 0.05
"""Of the slices. Fewer are no kind of their own, but channels that training has left dead."""


class Trial(NamedTuple):
    feeds: Feeds
    outputs: list[Any]


class Verdict(NamedTuple):
    snrs: tuple[float, ...]
    """For each output, of its weakest kind of value."""
    score: float
    """The user's metric, or else the least of those."""
    same_top: float | None

    @property
    def noise(self) -> float:
        return float(10 ** (-min(self.snrs) / 10))


class Judge:
    def __init__(self, trials: Sequence[Trial], flags: Collection[str], metric: Metric | None) -> None:
        """`flags` are the inputs whose zeros mark padding."""
        self.trials, self._flags, self._metric = trials, flags, metric

    def __call__(self, answers: Sequence[Sequence[Any]]) -> Verdict:
        """Of the first so many trials."""
        runs = list(zip(self.trials, answers, strict=False))
        outputs = [
            [(self._real(trial.outputs[at], trial), self._real(got[at], trial)) for trial, got in runs]
            for at in range(len(answers[0]))
        ]
        snrs = tuple(min(_by_kind(pairs)) for pairs in outputs)
        if not self._metric:
            return Verdict(snrs, min(snrs), _same_top(outputs[0]))
        scores = [self._metric(trial.outputs, list(got)) for trial, got in runs]
        if not all(isinstance(score, Real | np.floating) for score in scores):
            raise UsageError(f"the metric gives {scores[0]!r}; it must give one number, which is higher if better")
        return Verdict(snrs, float(np.nan_to_num(np.mean(scores), nan=-math.inf)), _same_top(outputs[0]))

    def _real(self, output: Any, trial: Trial) -> Any:
        for name in sorted(self._flags):
            flags = trial.feeds.get(name, 0)
            is_alike = (
                isinstance(output, np.ndarray) and np.ndim(flags) and output.shape[: np.ndim(flags)] == np.shape(flags)
            )
            if is_alike and output.ndim > np.ndim(flags) and np.isin(flags, (0, 1)).all() and np.any(flags):
                return output[np.asarray(flags) != 0][None]
        return output


def _by_kind(pairs: Sequence[tuple[Any, Any]]) -> Iterator[float]:
    """The dB of all values, and of the slices that are far smaller than others, as scores are beside boxes."""
    yield decibels(*np.sum([powers(*pair) for pair in pairs], 0).tolist())
    if not all(_are_floats(*pair) and pair[0].ndim == pairs[0][0].ndim for pair in pairs):
        return
    for axis in range(pairs[0][0].ndim):
        size = pairs[0][0].shape[axis]
        if size > 1 and all(want.shape[axis] == size for want, _ in pairs):
            want, got = (
                np.hstack([np.moveaxis(a, axis, 0).reshape(size, -1) for a in side])
                for side in zip(*pairs, strict=True)
            )
            if want.shape[1] >= _LEAST_PEERS:
                yield from _by_size(want, got)


def _by_size(want: Array, got: Array) -> Iterator[float]:
    sizes = np.sqrt(np.mean(np.square(want, where=np.abs(want) < STANDS_FOR_INFINITY, out=np.zeros(want.shape)), 1))
    order = np.argsort(sizes)[np.count_nonzero(sizes == 0) :]
    ends = np.flatnonzero(sizes[order][1:] > _GAP * sizes[order][:-1]) + 1
    for kind in np.split(order, ends) if ends.size else ():
        if len(kind) >= _LEAST_SHARE * len(sizes):
            yield decibels(*powers(want[kind], got[kind]))


def _are_floats(want: Any, got: Any) -> bool:
    return isinstance(want, np.ndarray) and want.dtype.kind == "f" and want.size > 0 and want.shape == np.shape(got)


def _same_top(pairs: Sequence[tuple[Any, Any]]) -> float | None:
    if not all(_are_floats(*pair) and 1 < pair[0].ndim <= 3 and pair[0].shape[-1] > 1 for pair in pairs):
        return None
    return float(np.mean(np.concatenate([(want.argmax(-1) == got.argmax(-1)).ravel() for want, got in pairs])))
