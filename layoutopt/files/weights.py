"""A constant as a source plus pending steps, read only when it is needed."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from layoutopt.errors import ModelError
from layoutopt.files.elements import element_bits, raw_length, typed_length
from layoutopt.files.external import Extent, is_external

SMALL_BYTES = 1024
"""Tensors below this size are shapes, axes and the like, which tools expect to find inside the model."""

_CHEAP_COPY_BYTES = 1 << 20


class Weight:
    """Never changes, and never changes the tensor that it reads from."""

    def __init__(self, tensor: TensorProto, folder: Path | None) -> None:
        self.dtype: int = tensor.data_type
        self.shape: tuple[int, ...] = tuple(tensor.dims)
        self.size: int = math.prod(self.shape)
        self.nbytes: int = raw_length(tensor)
        self.is_new = False
        """Whether it is other than a tensor as the model has it."""
        self._tensor = tensor
        self._folder = folder
        self._steps: tuple[Callable[[NDArray[Any]], NDArray[Any]], ...] = ()

    @classmethod
    def of(cls, array: NDArray[Any]) -> Weight:
        weight = cls(_tensor_of(np.asarray(array)), None)
        weight.is_new = True
        return weight

    @property
    def origin(self) -> TensorProto:
        """The tensor that it reads from: the same object for all layouts of one weight."""
        return self._tensor

    def moved(self, factors: tuple[int, ...], perm: tuple[int, ...], shape: tuple[int, ...]) -> Weight:
        """Lazily, `array.reshape(factors).transpose(perm).reshape(shape)`."""
        if shape == self.shape and perm == tuple(range(len(perm))):
            return self
        return self.mapped(lambda array: array.reshape(factors).transpose(perm).reshape(shape), shape)

    def mapped(self, step: Callable[[NDArray[Any]], NDArray[Any]], shape: tuple[int, ...] | None = None) -> Weight:
        """Lazily, `step(array)`, which has the same type and, unless one is given, the same shape."""
        result = copy.copy(self)
        result.shape = self.shape if shape is None else tuple(shape)
        result.size = math.prod(result.shape)
        result.nbytes = raw_length(TensorProto(data_type=self.dtype, dims=result.shape))
        result._steps, result.is_new = (*self._steps, step), True
        return result

    def array(self) -> NDArray[Any]:
        """Reads the values afresh. The array may be read-only."""
        array = self._stored_array()
        for step in self._steps:
            array = step(array)
        return array

    def check(self) -> None:
        """Refuses data whose length contradicts the dims.

        Protobuf tells the length of `raw_data` only by copying it, so big ones wait until they are read or written.
        """
        if self.nbytes <= _CHEAP_COPY_BYTES or not self._tensor.HasField("raw_data"):
            self._check_length()

    def raw_bytes(self) -> bytes:
        """The values as `raw_data` and data files hold them. Strings, which those cannot hold, come as a message."""
        if self.dtype == TensorProto.STRING:
            return numpy_helper.from_array(self.array()).SerializeToString()
        if not self._steps and (stored := self._stored_bytes()) is not None:
            return stored
        return numpy_helper.from_array(self.array()).raw_data

    def describe_in(self, target: TensorProto) -> None:
        """Makes `target` this tensor without its values. It keeps its name."""
        self._write_with_notes(target, TensorProto(data_type=self.dtype, dims=self.shape))

    def write_into(self, target: TensorProto) -> None:
        """Makes `target` this tensor, with its values inline. It keeps its name."""
        if self._steps:
            self._write_with_notes(target, _tensor_of(self.array()))
        elif is_external(self._tensor):
            self.describe_in(target)
            target.raw_data = self.raw_bytes()
        else:
            self._check_length()
            _overwrite_but_name(target, self._tensor)

    def _write_with_notes(self, target: TensorProto, tensor: TensorProto) -> None:
        _overwrite_but_name(target, tensor)
        if self._tensor.doc_string:
            target.doc_string = self._tensor.doc_string
        target.metadata_props.extend(self._tensor.metadata_props)

    def _stored_array(self) -> NDArray[Any]:
        tensor = self._tensor
        data = self._stored_bytes()
        if data is None:
            self._check_length()
            if self.dtype == TensorProto.STRING:
                return np.array(tensor.string_data[:], object).reshape(tensor.dims)
            return numpy_helper.to_array(tensor)
        if element_bits(self.dtype) < 8:
            return numpy_helper.to_array(TensorProto(data_type=self.dtype, dims=tensor.dims, raw_data=data))
        return np.frombuffer(data, helper.tensor_dtype_to_np_dtype(self.dtype)).reshape(tensor.dims)

    def _stored_bytes(self) -> bytes | None:
        """None if the values are in a typed field."""
        if is_external(self._tensor):
            return Extent.of(self._tensor, self._folder).read()
        if self.dtype == TensorProto.STRING or not self._tensor.HasField("raw_data"):
            return None
        data = self._tensor.raw_data
        self._expect(len(data), raw_length(self._tensor), "bytes")
        return data

    def _check_length(self) -> None:
        if self._tensor.HasField("segment"):
            raise ModelError(f"tensor {self._tensor.name!r} is stored in segments; export the model with whole tensors")
        if is_external(self._tensor):
            Extent.of(self._tensor, self._folder)
        elif self._stored_bytes() is None:
            values = getattr(self._tensor, helper.tensor_dtype_to_field(self.dtype))
            self._expect(len(values), typed_length(self._tensor), "values")

    def _expect(self, found: int, needed: int, unit: str) -> None:
        if found != needed:
            raise ModelError(
                f"tensor {self._tensor.name!r} holds {found} {unit}, but its dims {self._tensor.dims[:]} "
                f"need {needed}; export the model again"
            )


def _tensor_of(array: NDArray[Any]) -> TensorProto:
    if array.dtype == np.int64 and array.nbytes < SMALL_BYTES:  # One NPU's compiler crashes on pads in raw_data.
        return TensorProto(data_type=TensorProto.INT64, dims=array.shape, int64_data=array.ravel().tolist())
    return numpy_helper.from_array(array)


def _overwrite_but_name(target: TensorProto, tensor: TensorProto) -> None:
    name = target.name
    target.CopyFrom(tensor)
    if name:
        target.name = name
    elif target.name:
        target.ClearField("name")
