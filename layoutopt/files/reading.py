"""From a path or a ModelProto to a Source, or to one line on what is wrong with it."""

import os
from collections.abc import Iterable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from layoutopt.errors import ModelError, UsageError
from layoutopt.files.external import Extent, follow_links, is_external
from layoutopt.files.foreign import HEAD_BYTES, foreign_format
from layoutopt.files.ir import IrModel, from_ir
from layoutopt.files.protos import all_tensors
from layoutopt.files.source import Source
from layoutopt.files.text import looks_like_text, parse_text

ModelLike = onnx.ModelProto | IrModel | str | os.PathLike[str]
_POSSIBLE_OPSETS = range(2**31)


def load(model: ModelLike) -> Source:
    """Reads a model, binary or text, and checks its external data without loading it."""
    if isinstance(model, onnx.ModelProto):
        return _from_proto(model)
    if isinstance(model, str | os.PathLike):
        return _from_file(Path(model))
    if converted := from_ir(model):
        proto, folder = converted
        _require_parts(proto, "the model")
        return Source(proto, None, _data_files(filter(is_external, all_tensors(proto)), folder), folder)
    raise UsageError(f"a {type(model).__name__} is not a model; pass an onnx.ModelProto, an onnx_ir.Model or a path")


def is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return not looks_like_text(stream.read(HEAD_BYTES))


def _from_proto(model: onnx.ModelProto) -> Source:
    _require_parts(model, "the model")
    for tensor in filter(is_external, all_tensors(model)):
        Extent.of(tensor, folder=None)
    proto = onnx.ModelProto()
    proto.CopyFrom(model)
    return Source(proto)


def _from_file(path: Path) -> Source:
    label = repr(str(path))
    data = _read(path, label)
    proto = _parse(data, label)
    _require_parts(proto, label)
    path = path.absolute()
    # Every external tensor spells out this key, and searching bytes is much faster than walking nodes.
    external = list(filter(is_external, all_tensors(proto))) if b"location" in data else []
    data_folder = follow_links(external, path)
    data_files = _data_files(external, data_folder or path.parent)
    return Source(proto, path, data_files, data_folder, len(data) + sum(file.stat().st_size for file in data_files))


def _data_files(external: Iterable[onnx.TensorProto], folder: Path | None) -> frozenset[Path]:
    files = set()
    for tensor in external:
        extent = Extent.of(tensor, folder)
        extent.note_on(tensor)
        files.add(extent.file)
    return frozenset(files)


def _read(path: Path, label: str) -> bytes:
    try:
        if path.is_dir():
            raise ModelError(f"{label} is a folder; name the .onnx file inside it")
        if path.exists() and not path.is_file():
            raise ModelError(f"{label} is not a regular file; save the model to a file first")
        with path.open("rb", buffering=0) as stream:
            _check_head(stream.read(HEAD_BYTES), label)
            if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
                raise ModelError(f"{label} is over 2 GB, which no ONNX file can be; export it with external data")
            stream.seek(0)
            return stream.readall()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise ModelError(f"{label} does not exist; check the path") from None
    except OSError as error:
        raise ModelError(f"cannot read {label}: {error.strerror}; check the path and its permissions") from error


def _check_head(head: bytes, label: str) -> None:
    if not head:
        raise ModelError(f"{label} is empty; download or export the model again")
    if foreign := foreign_format(head):
        kind, advice = foreign
        raise ModelError(f"{label} is {kind}, not an ONNX model; {advice}")


def _parse(data: bytes, label: str) -> onnx.ModelProto:
    if looks_like_text(data[:HEAD_BYTES]):
        return parse_text(data, label)
    try:
        return onnx.ModelProto.FromString(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise ModelError(f"{label} nests subgraphs deeper than protobuf can read; flatten them") from error
        raise ModelError(f"{label} is truncated, corrupt or not an ONNX model; download or export it again") from error


def _require_parts(model: onnx.ModelProto, label: str) -> None:
    if not model.HasField("graph"):
        raise ModelError(f"{label} has no graph, so it is truncated or not an ONNX model; download or export it again")
    if not model.opset_import:
        raise ModelError(f"{label} imports no opset, so it is truncated or incomplete; download or export it again")
    for entry in [*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)]:
        if entry.version not in _POSSIBLE_OPSETS:
            raise ModelError(f"{label} imports opset {entry.version}, so it is corrupt; download or export it again")
