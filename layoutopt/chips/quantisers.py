"""What a chip asks of a quantised model. Its part `quantising` holds that as `SETTINGS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from layoutopt import chips


@dataclass(frozen=True)
class Settings:
    forms: Mapping[str, bool] = field(default_factory=dict)
    """Switches that hold for a model that is to be quantised, unless its profile has its own."""
    per_channel: tuple[str, ...] = ("Conv", "ConvTranspose", "MatMul", "Gemm")
    """The operators whose weights may have a scale for each channel."""
    in_float: tuple[str, ...] = ()
    """The operators that have no good kernel on integers."""
    narrow_gains: tuple[str, ...] = ()
    """The norms whose gain has 8 bits even beside activations of 16."""
    shielded: tuple[str, ...] = ()
    """The operators on which the compiler fails if they run in float, right before a QuantizeLinear."""
    fixed_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of an operator's result, where its kernel of 16 bits knows only one."""


def settings_of(chip: str) -> Settings:
    part = chips.part(chip, "quantising")
    return part.SETTINGS if part else Settings()
