"""Writes a model and its data file so that the pair on disk is whole at every moment."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from layoutopt.errors import OutputError
from layoutopt.files.atomic import Companions, staging_for
from layoutopt.files.destination import data_path
from layoutopt.files.external import entries, set_entries
from layoutopt.files.text import print_text
from layoutopt.files.weights import SMALL_BYTES, Weight

Slots = list[tuple[onnx.TensorProto, Weight]]
"""Tensors of a model, each with the weight that belongs there."""

MAX_MODEL_BYTES = onnx.checker.MAXIMUM_PROTOBUF

# Windows maps a tensor into memory only from a multiple of this, and other systems' pages divide it.
_MAPPING_GRAIN = 64 << 10
_MAPPED_BYTES = 1 << 20


class TooLargeError(OutputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{str(path)!r} would be over 2 GB even with external data; split the model")


def serialize(model: onnx.ModelProto, path: Path) -> bytes:
    if path.suffix.lower() == ".onnxtxt":
        return print_text(model)
    try:
        data = model.SerializeToString(deterministic=True)
    except (EncodeError, ValueError) as error:
        raise TooLargeError(path) from error
    if len(data) > MAX_MODEL_BYTES:
        raise TooLargeError(path)
    return data


def write_with_data_file(model: onnx.ModelProto, slots: Slots, path: Path, companions: Companions = ()) -> int:
    """Fills the slots of `model`, the big ones with references to the data file. Returns the bytes of both files."""
    external = []
    for tensor, weight in slots:
        if weight.nbytes < SMALL_BYTES or weight.dtype == onnx.TensorProto.STRING:
            weight.write_into(tensor)
        else:
            external.append((tensor, weight))
    model_file, data_file = Path(os.path.realpath(path)), data_path(path)

    with staging_for(path, companions) as staging:

        def stage_model(location: Path) -> Path:
            for tensor, _ in external:
                set_entries(tensor, entries(tensor) | {"location": location.name})
            return staging.write([serialize(model, path)])

        if not external:
            staging.publish((stage_model(data_file), model_file))
            return model_file.stat().st_size
        data = staging.write(_data_chunks(external))
        renames = (data, data_file), (stage_model(data_file), model_file)
        if model_file.exists() and data_file.exists():
            # Two renames are not one step, so the model first switches to a copy of the new data.
            # A hard link would be cheaper, but onnx refuses to load data files that have one.
            bridge = staging.copy(data)
            staging.publish((stage_model(bridge), model_file), *renames, bridge=bridge)
        else:
            staging.publish(*renames)
    return model_file.stat().st_size + data_file.stat().st_size


def _data_chunks(slots: Slots) -> Iterator[bytes]:
    """The data file, one tensor at a time. Each tensor learns its place on the way."""
    offset = 0
    for tensor, weight in slots:
        padding = -offset % (_MAPPING_GRAIN if weight.nbytes >= _MAPPED_BYTES else 16)
        offset += padding
        weight.describe_in(tensor)
        set_entries(tensor, {"location": "", "offset": str(offset), "length": str(weight.nbytes)})
        yield bytes(padding)
        yield weight.raw_bytes()
        offset += weight.nbytes
