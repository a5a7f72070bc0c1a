"""What `compile` wrote, as plain data."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class CompiledModel:
    model: str
    path: str
    on_cpu: int
    partitions: int
    snr: float | None
    """Of its weakest output in the chip's arithmetic, against onnxruntime on a CPU. None if it was not checked."""


@dataclass(frozen=True)
class Compilation:
    """docs/compiling.md describes the fields."""

    runtime: str
    chip: str
    needs: str
    models: tuple[CompiledModel, ...]
    files: dict[str, int]
    shares_weights: bool
    loading: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
