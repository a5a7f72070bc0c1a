"""What the user may decide about a comparison."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np
import onnx

from layoutopt.errors import UsageError
from layoutopt.files.source import Source
from layoutopt.verification import ports


@dataclass(frozen=True)
class Settings:
    """Shapes and data are in the first model's layout. A vector says: second = first.transpose(vector)."""

    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_data: Mapping[str, np.ndarray] = field(default_factory=dict)
    input_vectors: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    output_vectors: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    trials: int = 2
    seed: int = 0
    rtol: float | None = None
    atol: float | None = None
    deep: bool = False


def check_settings(a: Source, settings: Settings) -> None:
    """Raise UsageError if the settings make no sense for the model. Runs nothing."""
    _check_numbers(settings)
    inputs = ports.declared_inputs(a.proto)
    _check_names("input", [*settings.input_shapes, *settings.input_data, *settings.input_vectors], inputs)
    _check_names("output", settings.output_vectors, [value.name for value in a.proto.graph.output])
    for name, shape in settings.input_shapes.items():
        if not isinstance(shape, Iterable) or not all(_is_count(size) for size in shape):
            raise UsageError(f"the shape of input {name!r} is {shape!r}; give whole numbers, none negative")
        _check_shape(name, tuple(shape), inputs[name])
    for name, data in settings.input_data.items():
        _check_data(name, np.asarray(data), inputs[name])
        if tuple(settings.input_shapes.get(name, np.shape(data))) != np.shape(data):
            raise UsageError(f"--input-shape and --input-data give input {name!r} different shapes; drop one of them")
    for name, vector in [*settings.input_vectors.items(), *settings.output_vectors.items()]:
        if sorted(vector) != list(range(len(vector))):
            raise UsageError(f"the layout of {name!r} is {list(vector)}; give a permutation of its axes")


def _is_count(number: object) -> bool:
    return isinstance(number, Integral) and int(number) >= 0


def _check_numbers(settings: Settings) -> None:
    if not _is_count(settings.trials) or settings.trials < 1:
        raise UsageError(f"--trials is {settings.trials!r}; give a whole number, 1 or more")
    if not _is_count(settings.seed):
        raise UsageError(f"--seed is {settings.seed!r}; give a whole number, 0 or more")
    for flag, value in (("--rtol", settings.rtol), ("--atol", settings.atol)):
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise UsageError(f"{flag} is {value!r}; give a finite number, 0 or more")


def _check_names(role: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise UsageError(
                f"the model has no {role} {name!r}; its {role}s are {', '.join(map(repr, known)) or 'none'}"
            )


def _check_shape(name: str, shape: ports.Shape, kind: onnx.TypeProto) -> None:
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
        return data.dtype.kind in "OUS"
    if ports.is_integer(dtype) and ports.is_integer(data.dtype):
        return bool(np.array_equal(data.astype(dtype), data))
    return data.dtype == dtype or (ports.is_float(dtype) and ports.is_float(data.dtype))
