"""Refuses a call that is wrong in what is known of it before it runs."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from layoutopt.domains.ops.schemas import fitting_schema, refusal

Attributes = Mapping[str, Any]


class Operand(NamedTuple):
    dtype: int
    """The ONNX element type, or 0 if it is unknown."""
    shape: tuple[int | None, ...] | None
    values: NDArray[Any] | None


class _Fault(Exception):
    """What is wrong with a call, before the node's name is put to it."""


def check_call(op_type: str, name: str, attributes: Attributes, operands: Sequence[Operand]) -> None:
    """Raises ModelError with the node's name and the offending value. Attributes with defaults may be absent."""
    schema = fitting_schema(op_type, name, attributes, len(operands))
    try:
        for (label, allowed), operand in zip(schema.inputs.items(), operands, strict=True):
            _check_type(label, operand.dtype, allowed)
        for key, value in attributes.items():
            _check_attribute(key, value)
        _CHECKS[op_type]({**schema.defaults, **attributes}, *operands)
    except _Fault as fault:
        raise refusal(op_type, name, str(fault)) from None


def _check_segment_max(attributes: Attributes, data: Operand, ids: Operand) -> None:
    count = attributes["num_segments"]
    if count < 0:
        raise _Fault(f"num_segments is {count}; use 0 or more")
    rows, length = _size_along(data, attributes["axis"]), _vector_length("segment_ids", ids)
    if rows is not None and length is not None and rows != length:
        raise _Fault(f"segment_ids has length {length} for {rows} rows; give one id per row")
    if ids.values is not None:
        _check_range("segment_ids", ids.values, count)
        falls = np.diff(ids.values) < 0
        if falls.any():
            at = falls.argmax() + 1
            raise _Fault(f"segment_ids[{at}] is {ids.values[at]}, after {ids.values[at - 1]}; sort the ids")


def _check_batch_reindex(attributes: Attributes, data: Operand, indices: Operand) -> None:
    rows = _size_along(data, attributes["axis"])
    _vector_length("indices", indices)
    if indices.values is not None:
        _check_range("indices", indices.values, rows)


def _check_xdivy(_: Attributes, x: Operand, y: Operand) -> None:
    if x.dtype and y.dtype and x.dtype != y.dtype:
        raise _Fault(f"x is {_type_name(x.dtype)} but y is {_type_name(y.dtype)}; cast them to one type")
    for sizes in zip(reversed(x.shape or ()), reversed(y.shape or ()), strict=False):
        if len(set(sizes) - {None, 1}) > 1:
            raise _Fault(f"the shapes {x.shape} and {y.shape} do not broadcast; reshape one of them")


def _check_argmax(attributes: Attributes, x: Operand) -> None:
    if attributes["dtype"] not in (TensorProto.INT32, TensorProto.INT64):
        raise _Fault(f"dtype is {attributes['dtype']}; use 6 (int32) or 7 (int64)")
    shape = x.shape or ()
    if attributes["flatten"]:
        if 0 in shape:
            raise _Fault(f"x has the shape {shape}, and so no largest element; pass a tensor that is not empty")
    elif _size_along(x, attributes["axis"]) == 0 and shape.count(0) == 1:
        raise _Fault(f"axis {attributes['axis']} of the shape {shape} is empty; choose an axis that has elements")


def _check_reduction(attributes: Attributes, x: Operand) -> None:
    axes = list(attributes["axes"])
    for axis in axes:
        _size_along(x, axis)
    if len({axis % len(x.shape) if x.shape else axis for axis in axes}) < len(axes):
        raise _Fault(f"axes {axes} names an axis twice; name each once")


_CHECKS: dict[str, Callable[..., None]] = {
    "SegmentMax": _check_segment_max,
    "BatchReindex": _check_batch_reindex,
    "Xdivy": _check_xdivy,
    "ArgMax": _check_argmax,
    "ReduceAny": _check_reduction,
    "ReduceAll": _check_reduction,
}


def _check_type(label: str, dtype: int, allowed: tuple[int, ...]) -> None:
    if dtype and dtype not in allowed:
        raise _Fault(f"{label} is {_type_name(dtype)}; cast it to {' or '.join(map(_type_name, allowed))}")


def _check_attribute(key: str, value: Any) -> None:
    shown = " ".join(repr(value).split())[:80]
    if key == "axes":
        if not isinstance(value, list | tuple) or not all(isinstance(axis, Integral) for axis in value):
            raise _Fault(f"axes is {shown}; use a list of integers")
    elif not isinstance(value, Integral):
        raise _Fault(f"{key} is {shown}; use an integer")
    elif key in ("keepdims", "flatten") and int(value) not in (0, 1):
        raise _Fault(f"{key} is {value}; use 0 or 1")


def _size_along(operand: Operand, axis: int) -> int | None:
    if operand.shape is None:
        return None
    rank = len(operand.shape)
    if not -rank <= axis < rank:
        advice = f"use {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise _Fault(f"axis {axis} is out of range for rank {rank}; {advice}")
    return operand.shape[axis]


def _vector_length(label: str, operand: Operand) -> int | None:
    shape = operand.shape if operand.values is None else operand.values.shape
    if shape is not None and len(shape) != 1:
        raise _Fault(f"{label} has the shape {shape}; pass a vector")
    return shape[0] if shape else None


def _check_range(label: str, values: NDArray[Any], limit: int | None) -> None:
    outside = values < 0 if limit is None else (values < 0) | (values >= limit)
    if outside.any():
        at = outside.argmax()
        raise _Fault(f"{label}[{at}] is {values[at]}; keep it in [0, {'size' if limit is None else limit})")


def _type_name(dtype: int) -> str:
    if dtype == TensorProto.FLOAT:
        return "float32"
    return TensorProto.DataType.Name(dtype).lower() if dtype in TensorProto.DataType.values() else f"type {dtype}"
