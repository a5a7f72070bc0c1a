"""The user's samples: checked once, read one at a time, and split into those that calibrate and those that judge."""

from collections.abc import Iterator
from itertools import compress, count
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from layoutopt.errors import UsageError
from layoutopt.interface import Interface
from layoutopt.interface.sample_sets import Feeds as Feeds
from layoutopt.interface.sample_sets import SampleSet, as_feeds, reader

Calibration: TypeAlias = SampleSet

_ONE_IN, _MOST_HELD_OUT = 5, 16


class Sample(NamedTuple):
    title: str
    feeds: Feeds


class Samples:
    """All in the original's layouts. An iterable may go by only once, so its samples are kept in `folder`."""

    def __init__(self, given: Calibration, model: onnx.ModelProto, interface: Interface, folder: Path) -> None:
        self._model, self._fixed = model, interface.sample_shapes if interface.fix_shapes else {}
        self._read = reader(given, folder)
        total, first, same = 0, Feeds(), set[str]()
        for total, (_, feeds) in enumerate(self._checked(), 1):
            if total == 1:
                first, same = feeds, set(feeds)
            same = {name for name in same if np.array_equal(first[name], feeds.get(name, ()))}
        if total < 2:
            raise UsageError(
                f"the calibration data has {'one sample' if total else 'no samples'}; "
                "give at least two, as some are held out to judge the result"
            )
        if same == set(first):
            raise UsageError(f"all {total} calibration samples are the same, so none can judge the result; vary them")
        self.held_out = min(max(1, total // _ONE_IN), _MOST_HELD_OUT)
        self.calibrating = total - self.held_out
        # Spread evenly, since data sets are often sorted.
        self._places = {(2 * k + 1) * total // (2 * self.held_out) for k in range(self.held_out)}

    def for_calibrating(self) -> Iterator[Sample]:
        return compress(self._checked(), (place not in self._places for place in count()))

    def for_judging(self) -> Iterator[Sample]:
        return compress(self._checked(), (place in self._places for place in range(max(self._places) + 1)))

    def _checked(self) -> Iterator[Sample]:
        for title, arrays in self._read():
            try:
                yield Sample(title, as_feeds(self._model, arrays, self._fixed))
            except UsageError as error:
                raise UsageError(f"{title}: {error}") from None
