"""Draws seeded values that suit a model's inputs."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
import onnx

from layoutopt.files import Weight
from layoutopt.interface import ports
from layoutopt.interface.ports import Data, Dims, Extents, Values
from layoutopt.verification.feeds import uses
from layoutopt.verification.running.program import Program

_SEQUENCE_LENGTH = 2
_SHARE_TRUE = 0.2
_MOST_OVERRIDDEN_ELEMENTS = 2**26


class Style(Enum):
    """Ever tamer values, for inputs whose use we cannot follow."""

    WIDE = auto()
    POSITIVE = auto()
    ONES = auto()
    ZEROS = auto()


@dataclass(frozen=True)
class Draw:
    """Everything that decides one trial's feeds. They are drawn when needed, so that trials take no room."""

    program: Program
    shapes: Mapping[str, Extents]
    data: Mapping[str, np.ndarray]
    seed: int
    number: int
    style: Style = Style.WIDE
    override: bool = False

    def feeds(self) -> Values:
        inputs = self.program.inputs
        feeds = self._overrides() if self.override else {}
        return feeds | {name: self._value(name, inputs[name]) for name in self.shapes}

    def _generator(self, name: str, number: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, number, zlib.crc32(name.encode())])

    def _value(self, name: str, kind: onnx.TypeProto, item: int = 0) -> Data:
        if kind.HasField("sequence_type"):
            return [self._value(name, kind.sequence_type.elem_type, index) for index in range(_SEQUENCE_LENGTH)]
        if kind.HasField("optional_type"):
            is_absent = self.number % 2 and self.style is Style.WIDE and name not in self.data
            return None if is_absent else self._value(name, kind.optional_type.elem_type)
        dtype, shape = ports.dtype_of(kind), self.shapes[name]
        if name in self.data:
            data = np.asarray(self.data[name])
            return (data.astype(str) if dtype.kind == "O" else data).astype(dtype, order="C")
        rng = self._generator(f"{name} {item}", self.number)
        if dtype.kind == "b":
            # Mostly false, then the opposite: with even odds, every any() would be true and every all() false.
            drawn = self._generator(f"{name} {item}", self.number // 2).random(shape, np.float32) < _SHARE_TRUE
            return np.asarray(drawn != self.number % 2)
        if dtype.kind == "O":
            return np.asarray(rng.integers(0, 100, shape)).astype(str).astype(object)
        if ports.is_integer(dtype):
            return np.asarray(self._integers(name, dtype, shape, rng)).astype(dtype)
        return np.asarray(self._floats(shape, rng)).astype(dtype, copy=False)

    def _floats(self, shape: Extents, rng: np.random.Generator) -> np.ndarray:
        if self.style is Style.WIDE:
            return rng.standard_normal(shape, np.float32)
        if self.style is Style.ONES and len(shape) < 2:  # such as a Resize's scales
            return np.ones(shape)
        return rng.random(shape, np.float32) + np.float32(0.5)

    def _integers(self, name: str, dtype: np.dtype, shape: Extents, rng: np.random.Generator) -> np.ndarray:
        least = int(uses.is_divisor(self.program, name))
        if self.style is Style.ZEROS:
            return np.full(shape, least)
        if allowed := uses.integer_range(self.program, name, self._dims):
            return _within(allowed, shape, rng)
        if (reshaped := uses.reshaped_tensor(self.program, name)) and len(shape) == 1 and shape[0]:
            leading = [size if isinstance(size, int) else 1 for size in self._dims(reshaped) or ()]
            return np.array([*(leading + [1] * shape[0])[: shape[0] - 1], -1])
        if self.style is Style.ONES:
            return np.ones(shape)
        switch = uses.switch_value(self.program, name)
        if switch is not None and math.prod(shape) == 1 and self.number % 2 == 0:
            return np.full(shape, switch)
        if self.style is Style.POSITIVE or "mask" in name.lower():
            return rng.integers(least, least + 2, shape, np.int8)
        if dtype.itemsize == 1 and not least:
            return rng.integers(0, 256, shape, np.uint8)  # wraps around to the whole range of a signed or smaller type
        # Even a scalar must change from one trial to the next.
        drawn = self._generator(name, self.number // 2).integers(0, 9, shape, np.int8)
        return np.asarray((drawn + self.number % 2) % 9 + 1)

    def _overrides(self) -> Values:
        """Other values for the initializers that are inputs. Signs are kept, so that a variance stays positive."""
        feeds: Values = {}
        room = _MOST_OVERRIDDEN_ELEMENTS
        for name in self.program.inputs:
            tensor = self.program.initializers.get(name)
            if tensor is None or math.prod(tensor.dims) > room or tensor.data_type >= tensor.COMPLEX64:
                continue
            room -= math.prod(tensor.dims)
            stored = Weight(tensor, self.program.folder).array()
            rng = self._generator(name, self.number)
            if stored.dtype.kind == "f":
                factors = rng.uniform(0.5, 1.5, stored.shape)
                feeds[name] = np.asarray(stored * factors if stored.any() else factors - 0.5, stored.dtype)
            elif stored.dtype.kind == "b":
                feeds[name] = np.asarray(~stored)
            elif allowed := uses.integer_range(self.program, name, self._dims):
                feeds[name] = _within(allowed, stored.shape, rng).astype(stored.dtype)
        return feeds

    def _dims(self, name: str) -> Dims | None:
        if constant := self.program.constant(name):
            return tuple(constant.dims)
        if name in self.shapes:
            return self.shapes[name]
        return ports.dims_of(name, self._inferred[name]) if name in self._inferred else None

    @cached_property
    def _inferred(self) -> dict[str, onnx.TypeProto]:
        """Not at size 0, by which onnx might divide."""
        return uses.infer_types(
            self.program, {name: tuple(max(1, size) for size in shape) for name, shape in self.shapes.items()}
        )


def _within(allowed: uses.IntegerRange, shape: Extents, rng: np.random.Generator) -> np.ndarray:
    are_coordinates = len(allowed.highs) > 1 and bool(shape) and 0 < shape[-1] <= len(allowed.highs)
    highs = allowed.highs[: shape[-1]] if are_coordinates else (min(allowed.highs),)
    count, choices = math.prod(shape) // len(highs), math.prod(highs)
    flat = rng.choice(choices, count, replace=not allowed.distinct or count > choices)
    return np.stack(np.unravel_index(np.sort(flat) if allowed.ascending else flat, highs), axis=-1).reshape(shape)
