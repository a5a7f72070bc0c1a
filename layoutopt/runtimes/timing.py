"""A session whose cost is the time that it takes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from layoutopt.runtimes.protocol import Placement

_BURST_SECONDS = 0.003
# CPU time leaves out what other programs take. Windows counts it in steps of 16 ms.
_CPU_CLOCK = time.perf_counter if os.name == "nt" else time.process_time


@dataclass(frozen=True)
class Timed:
    run: Callable[[], list[Any]]
    placement: Placement | None = None

    def cost(self) -> float:
        """In milliseconds. A short run is repeated, as the first one after a pause mostly measures the pause."""
        clock = time.perf_counter if self.placement else _CPU_CLOCK  # waiting for an accelerator takes no CPU time
        end, times = time.perf_counter() + _BURST_SECONDS, list[float]()
        while not times or time.perf_counter() < end:
            start = clock()
            self.run()
            times.append(clock() - start)
        return 1000 * min(times)
