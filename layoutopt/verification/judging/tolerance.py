"""How far a value may be off, by its type and by what it went through."""

from dataclasses import dataclass

import numpy as np

from layoutopt.interface import ports

_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_RTOL_OF_SMALLER_FLOATS = 0.125
LOOSEST_RTOL = 0.2
_FLOOR = 0.1  # of the tolerance for a value of size 1: functions such as Erf and Sigmoid are no more exact near 0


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

    def relative(self, dtype: np.dtype) -> float:
        if not ports.is_float(dtype):
            return 0.0
        if self.is_given:
            return self.rtol or 0.0
        return min(max(default_rtol(dtype) * self.factor, self.coarsest_rtol), LOOSEST_RTOL)

    def floor(self, dtype: np.dtype, scale: float) -> float:
        """The error that any value may have, in a tensor of this scale."""
        if not ports.is_float(dtype):
            return (self.atol or 0.0) if ports.is_integer(dtype) else 0.0
        if self.atol is not None:
            return self.atol
        has_subnormals = dtype.name in ("float16", "float32") and not self.is_given
        smallest = float(np.finfo(dtype).smallest_subnormal) if has_subnormals else 0.0
        return max(_FLOOR * self.relative(dtype) * min(scale, 1.0), self.noise, 2 * smallest)


def default_rtol(dtype: np.dtype) -> float:
    return _RTOL.get(dtype.name, _RTOL_OF_SMALLER_FLOATS)
