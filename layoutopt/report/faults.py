"""When values on a chip count as wrong, where they go wrong, and what was done about it."""

from dataclasses import dataclass
from enum import Enum

from layoutopt.report.nodes import Place

ENOUGH_DB, FAIR_DB, LOSS_DB = 40, 30, 3
"""From the first on, a loss does not matter. Under the second a model is wrong. The third is the least loss."""


def is_less_accurate(new: float | None, old: float | None) -> bool:
    """Under 0 dB nothing is left to lose."""
    return new is not None and old is not None and max(new, 0) < min(old - LOSS_DB, ENOUGH_DB)


def tried_on(samples: int) -> str:
    return {0: "random inputs", 1: "your sample"}.get(samples, f"the hardest of your {samples} samples")


class Cause(str, Enum):
    OVERFLOW = "overflow"
    UNDERFLOW = "underflow"
    DIGITS = "digits"
    KERNEL = "kernel"


_IN_WORDS = {
    Cause.OVERFLOW: "values overflow",
    Cause.UNDERFLOW: "values underflow",
    Cause.DIGITS: "the chip has too few digits",
    Cause.KERNEL: "the chip's kernel is wrong",
}


@dataclass(frozen=True)
class Fault:
    """The first node that goes wrong."""

    place: Place
    cause: Cause

    def __str__(self) -> str:
        return f"{_IN_WORDS[self.cause]} at {self.place}"


@dataclass(frozen=True)
class Repair:
    fault: Fault
    is_scaled: bool
    on_cpu: tuple[Place, ...] = ()
    """The user's nodes that now run there, in float32."""
    bytes_on_cpu: int = 0
    """What those read and write in one run."""

    def __str__(self) -> str:
        steps = ["tensors are scaled by powers of two, which is exact"] * self.is_scaled
        if self.on_cpu:
            nodes = "1 node runs" if len(self.on_cpu) == 1 else f"{len(self.on_cpu)} nodes run"
            steps.append(f"{nodes} on the CPU in float32, over {self.bytes_on_cpu:,} bytes that no cycles count")
        return f"{self.fault}, so {', and '.join(steps)}"
