"""What the user may decide about a comparison."""

import math
from dataclasses import dataclass, field
from numbers import Real

from layoutopt.errors import UsageError
from layoutopt.interface import Interface
from layoutopt.interface.samples import is_count


@dataclass(frozen=True)
class Settings:
    interface: Interface = field(default_factory=Interface)
    trials: int = 2
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    deep: bool = False

    def __post_init__(self) -> None:
        if not is_count(self.trials) or self.trials < 1:
            raise UsageError(f"--trials is {self.trials!r}; give a whole number, 1 or more")
        if not is_count(self.seed):
            raise UsageError(f"--seed is {self.seed!r}; give a whole number, 0 or more")
        for flag, value in (("--rtol", self.rtol), ("--atol", self.atol)):
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise UsageError(f"{flag} is {value!r}; give a finite number, 0 or more")
