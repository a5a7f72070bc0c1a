"""A model as it came, with the place where its external data lives."""

from dataclasses import dataclass
from pathlib import Path

import onnx


@dataclass(frozen=True)
class Source:
    """`proto` is never changed, and its external tensors are not loaded."""

    proto: onnx.ModelProto
    path: Path | None = None
    data_files: frozenset[Path] = frozenset()

    @property
    def folder(self) -> Path | None:
        return self.path.parent if self.path else None
