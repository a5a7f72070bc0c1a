"""How long a measurement may take."""

import math
import time

from layoutopt.errors import UsageError

DEFAULT_SECONDS = 240.0


class Effort:
    """Seconds, which run from now."""

    def __init__(self, seconds: float | None) -> None:
        seconds = DEFAULT_SECONDS if seconds is None else seconds
        if isinstance(seconds, bool) or not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
            raise UsageError(f"--effort is {seconds!r}; give a number of seconds above 0")
        self.seconds, self._start = float(seconds), time.monotonic()

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @property
    def time_limit(self) -> float:
        """For one step of a runtime. If one model hangs, another still has its turn."""
        return self.seconds / 2
