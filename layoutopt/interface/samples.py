"""Refuses sample sizes and data that do not fit the model."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import onnx

from layoutopt.errors import UsageError
from layoutopt.interface import ports


def check_samples(model: onnx.ModelProto, shapes: Mapping[str, Any], data: Mapping[str, Any]) -> None:
    for keyword, given in (("input_shapes", shapes), ("input_data", data)):
        if not isinstance(given, Mapping):
            raise UsageError(f"{keyword} is a {type(given).__name__}; pass a dict by the inputs' names")
    inputs = ports.declared_inputs(model)
    for name in [*shapes, *data]:
        if name not in inputs:
            raise UsageError(
                f"the model has no input {name!r}; its inputs are {', '.join(map(repr, inputs)) or 'none'}"
            )
    for name, shape in shapes.items():
        if not isinstance(shape, Iterable) or not all(is_count(size) for size in shape):
            raise UsageError(f"the shape of input {name!r} is {shape!r}; give whole numbers, none negative")
        _check_shape(name, tuple(shape), inputs[name])
    for name, values in data.items():
        _check_data(name, _as_array(name, values), inputs[name])
        if tuple(shapes.get(name, np.shape(values))) != np.shape(values):
            raise UsageError(f"--input-shape and --input-data give input {name!r} different shapes; drop one of them")


def is_count(number: object) -> bool:
    return isinstance(number, Integral) and int(number) >= 0


def _as_array(name: str, values: object) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError:
        raise UsageError(f"the data of input {name!r} is ragged; give lists of equal lengths, or an array") from None


def _check_shape(name: str, shape: ports.Extents, kind: onnx.TypeProto) -> None:
    dims = ports.dims_of(name, kind)
    if dims is not None and not ports.fits(shape, dims):
        raise UsageError(
            f"input {name!r} is declared {ports.spell(dims)}, not {ports.spell(shape)}; give one that fits"
        )


def _check_data(name: str, data: np.ndarray, kind: onnx.TypeProto) -> None:
    _check_shape(name, data.shape, kind)
    if not ports.tensor_type(kind).elem_type or not _converts(data, ports.dtype_of(kind)):
        raise UsageError(f"input {name!r} is {ports.type_name(kind)}, but its data is {data.dtype}; convert the data")


def _converts(data: np.ndarray, dtype: np.dtype) -> bool:
    """Another width of the same kind is fine, as numpy's defaults are float64 and int64."""
    if dtype.kind == "O":
        return data.dtype.kind in "OUS" and all(isinstance(item, str | bytes) for item in data.flat)
    if ports.is_integer(dtype) and ports.is_integer(data.dtype):
        return bool(np.array_equal(data.astype(dtype), data))
    return data.dtype == dtype or (ports.is_float(dtype) and ports.is_float(data.dtype))
