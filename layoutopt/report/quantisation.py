"""What quantising cost, as plain data. Figures are signal to noise in dB, on samples that calibration did not see."""

from collections import Counter
from dataclasses import dataclass, replace

from layoutopt.report.origins import Origin
from layoutopt.verification.results import counted


@dataclass(frozen=True)
class OutputLoss:
    """Against the float original."""

    name: str
    snr: float


@dataclass(frozen=True)
class LayerLoss:
    """Against the float result. `name` is the tensor that the layer makes."""

    name: str
    op_type: str
    snr: float
    """With all that was lost before it."""
    own_snr: float
    """If it alone were quantised: its operands, its weights and its result."""
    saturates: bool
    """Whether its result leaves the calibrated range."""
    source: Origin | None
    users_name: str = ""

    def __str__(self) -> str:
        line = self.source and self.source.line_of_code
        return f"{self.op_type} `{self.users_name or self.name}`" + (f" ({line})" if line else "")


@dataclass(frozen=True)
class Raised:
    """A layer's weights or activations that have more bits than the scheme. 32 stands for float."""

    name: str
    op_type: str
    part: str
    bits: int


@dataclass(frozen=True)
class Point:
    """A model that the search has tried on the CPU."""

    steps: int
    share_of_float: float
    """A rough estimate of its cycles, over those in float."""
    snr: float


@dataclass(frozen=True)
class Quantisation:
    """docs/quantising.md describes the fields."""

    scheme: str
    calibrated_on: int
    judged_on: int
    min_snr: float
    outputs: tuple[OutputLoss, ...]
    layers: tuple[LayerLoss, ...]
    """In the order in which they run."""
    notes: tuple[str, ...]
    judge: str = "the CPU"
    score: float | None = None
    same_top: float | None = None
    raised: tuple[Raised, ...] = ()
    is_all_float: bool = False
    cycles: float | None = None
    float_cycles: float | None = None
    on_cpu: int | None = None
    curve: tuple[Point, ...] = ()

    @property
    def is_no_faster(self) -> bool:
        return self.is_all_float or bool(self.cycles and self.float_cycles and self.cycles >= self.float_cycles)

    @property
    def weakest(self) -> OutputLoss:
        return min(self.outputs, key=lambda output: output.snr)

    def worst_layers(self, most: int = 5) -> list[LayerLoss]:
        return sorted(self.layers, key=lambda layer: layer.own_snr)[:most]

    def left_in_float(self, snr: float, cycles: float) -> "Quantisation":
        """For the float result that is written instead. `cycles`, `curve` and `layers` still say what was tried."""
        outputs = tuple(replace(output, snr=snr) for output in self.outputs)
        unquantised = replace(self, is_all_float=True, raised=(), notes=(), same_top=None, on_cpu=0)
        return replace(unquantised, outputs=outputs, float_cycles=cycles)

    def gain(self) -> str | None:
        """None where no compiler has said."""
        if self.is_all_float and (self.raised or not self.cycles):
            return f"nothing is quantised, so it is no faster: only float reaches the goal of {self._goal}"
        if not (self.cycles and self.float_cycles):
            return None
        figures = f"an estimated {self.cycles:,.0f} cycles, against {self.float_cycles:,.0f} in float"
        if self.is_all_float:
            advice = "so the float result was written; a lower --min-snr may give a faster one"
            return f"nothing is quantised: at {self._goal}, that is no faster, with {figures}, {advice}"
        if self.is_no_faster:
            return f"quantised, it is no faster: {figures}; keep the float model, or lower --min-snr"
        return f"quantised, it takes {self.cycles / self.float_cycles:.2f} times the cycles: {figures}"

    def summary(self) -> str:
        where = "on the CPU" if self.judge == "the CPU" else f"in the emulator of {self.judge}"
        top = "" if self.same_top is None else f"; the top answer is the same in {self.same_top:.0%}"
        score = "" if self.score is None else f"{self.score:g} by your metric, and "
        return (
            f"quantised to {self.scheme} with {counted(self.calibrated_on, 'sample')}: "
            f"{score}{self.weakest.snr:.1f} dB of signal to noise{' or more' if self.outputs[1:] else ''} {where}, "
            f"on {counted(self.judged_on, 'other')}{top}"
        )

    def raising(self) -> str | None:
        if not self.raised or self.is_all_float:
            return None
        counts = Counter((each.part, each.bits) for each in self.raised)
        parts = [
            f"the {part} of {counted(count, 'layer')} to {'float' if bits > 16 else f'{bits} bits'}"
            for (part, bits), count in sorted(counts.items())
        ]
        first, last = self.curve[0], min(self.curve, key=lambda point: abs(point.snr - self.weakest.snr))
        more = f"; the scheme alone has {first.snr:.1f} dB on the CPU" if last is not first else ""
        return f"to reach {self._goal}, it raised {', '.join(parts)}{more}"

    def refusal(self) -> str:
        reached = f"{self.weakest.snr:.1f} dB in output `{self.weakest.name}`" if self.score is None else self.score
        return (
            f"even in float, the model reaches only {reached} on {self.judge}, below the {self._goal} of --min-snr, "
            "so nothing was written; check that the samples are scaled as real inputs are, or lower --min-snr"
        )

    @property
    def _goal(self) -> str:
        return f"{self.min_snr:g}{' dB' * (self.score is None)}"
