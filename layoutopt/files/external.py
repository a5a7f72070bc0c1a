"""Tensors whose bytes lie in a data file beside the model."""

import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnx import TensorProto

from layoutopt.errors import ModelError
from layoutopt.files.elements import raw_length

# `load` notes the state of a data file in the `checksum` entry, which runtimes ignore. There it
# travels with every copy of the tensor, so any later read can tell that the file has changed.
_STAMP_KEY = "checksum"
_STAMP_PREFIX = "stat:"


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def set_entries(tensor: TensorProto, values: dict[str, str]) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in values.items():
        tensor.external_data.add(key=key, value=value)


@dataclass(frozen=True)
class Extent:
    """The stretch of a data file that holds one tensor."""

    file: Path
    offset: int
    length: int
    stamp: str

    @classmethod
    def of(cls, tensor: TensorProto, folder: Path | None) -> "Extent":
        """Finds the tensor's bytes, and makes sure that they are all there."""
        if folder is None:
            raise ModelError(f"tensor {tensor.name!r} has external data that is not loaded; pass the model's path")
        fields = entries(tensor)
        file, status = _locate(tensor.name, fields.get("location", ""), folder)
        noted = fields.get(_STAMP_KEY, "")
        if noted.startswith(_STAMP_PREFIX) and noted != _stamp(status):
            raise _changed(file)
        offset, length = _count(tensor.name, fields, "offset"), raw_length(tensor)
        if tensor.data_type == TensorProto.STRING:
            raise ModelError(f"tensor {tensor.name!r} holds strings, which cannot be external; export the model again")
        if _count(tensor.name, fields, "length") not in (0, length):
            raise ModelError(
                f"tensor {tensor.name!r} has {fields['length']} bytes of external data, "
                f"but its dims {tensor.dims[:]} need {length}; export the model again"
            )
        if offset + length > status.st_size:
            raise ModelError(
                f"data file {str(file)!r} is too short: it has {status.st_size} bytes, and tensor {tensor.name!r} "
                f"ends at {offset + length}; download or copy it again"
            )
        return cls(file, offset, length, _stamp(status))

    def note_on(self, tensor: TensorProto) -> None:
        set_entries(tensor, entries(tensor) | {_STAMP_KEY: self.stamp})

    def read(self) -> bytes:
        try:
            with self.file.open("rb") as stream:
                stream.seek(self.offset)
                data = stream.read(self.length)
                if _stamp(os.fstat(stream.fileno())) != self.stamp:
                    raise _changed(self.file)
        except OSError as error:
            raise _unreadable(self.file, error) from error
        return data


def follow_links(tensors: Sequence[TensorProto], model: Path) -> Path | None:
    """Where the model is a link, its data may lie beside the real file, or be a link into the same blob store.

    Then all tensors get the locations of their real files, and the folder that these start from is returned.
    """
    if not tensors or not model.is_symlink():
        return None
    locations = [entries(tensor).get("location", "") for tensor in tensors]
    beside, real = model.parent.resolve(), model.resolve().parent
    start = beside if os.path.lexists(beside / str(locations[0])) else real
    stores = real, *_blob_stores(model)
    files = [_real_file(t.name, location, start, *stores) for t, location in zip(tensors, locations, strict=True)]
    if start == beside and all(file.is_relative_to(beside) for file in files):
        return None
    folder = Path(os.path.commonpath([file.parent for file in files]))
    for tensor, file in zip(tensors, files, strict=True):
        set_entries(tensor, entries(tensor) | {"location": file.relative_to(folder).as_posix()})
    return folder


def _blob_stores(link: Path) -> list[Path]:
    """A Hugging Face cache links into a repository's `blobs`, and may link on from there into one that all share."""
    own = (link.parent / link.readlink()).parent.resolve()
    shared = own.parent.parent / "blobs"
    return [own, shared.resolve()] if own.name == "blobs" and (shared / ".huggingface-shared-blobs").is_file() else []


def _real_file(name: str, location: str, folder: Path, *other_folders: Path) -> Path:
    if not isinstance(location, str) or not location or "\0" in location:  # Broken UTF-8 arrives as bytes.
        raise ModelError(f"tensor {name!r} is external but names no data file; export the model again")
    file = Path(os.path.realpath(folder / location))
    spelled = PureWindowsPath(location)  # Knows both kinds of separator, and drives.
    is_inside = any(map(file.is_relative_to, [Path(os.path.realpath(folder)), *other_folders]))
    if spelled.anchor or ".." in spelled.parts or not is_inside:
        raise ModelError(
            f"the data of tensor {name!r} is at {location!r}, which leaves the model's folder; "
            "put the file itself beside the model, under a relative name"
        )
    return file


def _locate(name: str, location: str, folder: Path) -> tuple[Path, os.stat_result]:
    file = _real_file(name, location, folder)
    try:
        status = file.stat()
    except FileNotFoundError:
        raise ModelError(f"data file {str(file)!r} is missing; put it beside the model") from None
    except OSError as error:
        raise _unreadable(file, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise ModelError(f"data file {str(file)!r} is not a regular file; put the model's data there")
    return file, status


def _count(name: str, fields: dict[str, str], key: str) -> int:
    text = fields.get(key) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ModelError(f"tensor {name!r} has the external data {key} {text[:40]!r}; export the model again")
    return int(text)


def _stamp(status: os.stat_result) -> str:
    return f"{_STAMP_PREFIX}{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def _changed(file: Path) -> ModelError:
    return ModelError(f"data file {str(file)!r} has changed since the model was read; load the model again")


def _unreadable(file: Path, error: OSError) -> ModelError:
    return ModelError(f"cannot read data file {str(file)!r}: {error.strerror}; check the file and its permissions")
