"""What quantising cost, as plain data. Figures are signal to noise in dB, on samples that calibration did not see."""

from dataclasses import dataclass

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

    def __str__(self) -> str:
        return f"{self.op_type} `{self.name}`" + (f" from {self.source}" if self.source else "")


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

    @property
    def weakest(self) -> OutputLoss:
        return min(self.outputs, key=lambda output: output.snr)

    def worst_layers(self, most: int = 5) -> list[LayerLoss]:
        return sorted(self.layers, key=lambda layer: layer.own_snr)[:most]

    def summary(self) -> str:
        return (
            f"quantised to {self.scheme} with {counted(self.calibrated_on, 'sample')}: {self.weakest.snr:.1f} dB of "
            f"signal to noise{' or more' if self.outputs[1:] else ''}, on {counted(self.judged_on, 'other')}"
        )

    def refusal(self) -> str:
        weakest, worst = self.weakest, self.worst_layers()
        parts = [
            f"quantised to {self.scheme}, output `{weakest.name}` has {weakest.snr:.1f} dB of signal to noise, "
            f"below the {self.min_snr:g} dB of --min-snr, so nothing was written"
        ]
        if worst:
            parts.append(f"the most is lost at {worst[0]}, which alone leaves {worst[0].own_snr:.1f} dB")
        if any(layer.saturates for layer in worst):
            remedy = "data leaves the calibrated range, so give more samples, and more varied ones"
        elif self.scheme == "w8a8":
            remedy = "try --quantise w8a16"
        else:
            remedy = "check that the samples are scaled as real inputs are, keep the model in float"
        return "; ".join([*parts, f"{remedy}, or lower --min-snr if your task bears it"])
