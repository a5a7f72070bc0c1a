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
    data_folder: Path | None = None
    """What the data's locations are relative to, if not the model's own folder."""
    file_bytes: int | None = None
    """Of the model's file and its data files, as they were read."""
    other_inputs: frozenset[Path] = frozenset()
    """What else the run reads, such as a profile or samples."""

    @property
    def folder(self) -> Path | None:
        return self.data_folder or (self.path.parent if self.path else None)
