"""Reshapes, and the symbolic sizes that they need, read at run time from tensors that have them."""

from functools import reduce
from itertools import groupby
from typing import NamedTuple

from onnx import TensorProto

from layoutopt.algebra.sizes import Product, Shape, Size, fixed, is_positive, quotient, symbols_of, vanishing
from layoutopt.graph.builder import Builder, reshape_target
from layoutopt.graph.model import Array, Scope, Value

FIRST_OPSET_WITH_ALLOWZERO = 14


class UnspellableError(Exception):
    """No Reshape gives the shape at every size, 0 included."""


class _Place(NamedTuple):
    holder: Value
    position: int
    is_element: bool
    """Whether the size is an element of the holder, or the length of one of its axes."""


class RuntimeSizes:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._places: dict[Scope, dict[Size, _Place]] = {}
        self._computed: dict[tuple[Scope, Size | Shape | Value], Value] = {}
        self._reshaped_from: dict[Value, Value] = {}
        self._reshapes: dict[tuple[Value, Shape], Value] = {}

    def learn(self, value: Value, contents: Array | None = None) -> None:
        """Each symbol first appears as the length of an axis or as an element of a shape, where it can be read."""
        for position, size in enumerate(value.shape or ()):
            if type(size) is Product and not self._find(size, value.scope):
                self._places.setdefault(value.scope, {})[size] = _Place(value, position, is_element=False)
        for position, size in enumerate(contents.flat if contents is not None and contents.dtype == object else ()):
            if type(size) is Product and not self._find(size, value.scope):
                self._places.setdefault(value.scope, {})[size] = _Place(value, position, is_element=True)

    def prefer(self, quantised: Value, real: Value) -> None:
        """A second reader of an operator's real result would keep it from being fused with its QuantizeLinear."""
        places = self._places.get(quantised.scope, {})
        for size in real.shape or ():
            if size in places and places[size].holder is real:
                places[size] = places[size]._replace(holder=quantised)

    def note_reshape(self, result: Value, source: Value) -> None:
        base = self._reshaped_from[result] = self._reshaped_from.get(source, source)
        if result.shape is not None and result.scope is base.scope:
            self._reshapes.setdefault((base, result.shape), result)

    def reshape(self, value: Value, shape: Shape, name: str = "", node_name: str = "") -> Value:
        """The same bytes in another shape. A chain of Reshapes becomes one, or none."""
        if value.shape == shape:
            return value
        base = self._reshaped_from.get(value, value)
        base = base if base.shape is not None else value
        if base.shape == shape:
            return base
        if (base, shape) in self._reshapes:
            return self._reshapes[base, shape]
        result = self._new_reshape(base, shape)
        assert result.producer
        result.name, result.producer.name = name or result.name, node_name
        self.note_reshape(result, base)
        self.learn(result)
        return result

    def _new_reshape(self, value: Value, shape: Shape) -> Value:
        builder, old = self._builder, value.shape or ()
        if sum(not isinstance(size, int) for size in shape) > 1 and _long_axes(old) == _long_axes(shape):
            return self._move_units(value, shape)
        if (target := reshape_target(old, shape)) is not None:
            return builder.add("Reshape", [value, builder.integers(target, "shape")], shape=shape)
        inferred = [size for size in shape if not self._can_read(size)]
        if builder.opset >= FIRST_OPSET_WITH_ALLOWZERO and not inferred:
            return builder.add("Reshape", [value, self.vector(shape)], "", shape, allowzero=1)
        if len(vanishing(*shape)) > 1 and (lined_up := _lined_up(old, shape)):
            start, end = lined_up
            value = self._new_reshape(value if start == old else self._move_units(value, start), end)
            return value if end == shape else self._move_units(value, shape)
        # A 0 would copy by position, so the one size that may be 0 is left to be inferred.
        inferred = inferred or [size for size in shape if vanishing(size)]
        spelled = tuple(-1 if size in inferred else size for size in shape)
        if spelled.count(-1) > 1 or vanishing(*spelled):
            raise UnspellableError
        return builder.add("Reshape", [value, self.vector(spelled)], "", shape)

    def _move_units(self, value: Value, shape: Shape) -> Value:
        """Squeeze and Unsqueeze need no sizes, and take empty tensors at every opset."""
        old = value.shape or ()
        if not _extra_units(shape, old):
            squeezed = shape if _extra_units(old, shape) else _long_axes(old)
            value = self._builder.on_axes("Squeeze", value, _extra_units(old, squeezed), squeezed)
        added = _extra_units(shape, value.shape or ())
        return self._builder.on_axes("Unsqueeze", value, added, shape) if added else value

    def vector(self, sizes: Shape) -> Value:
        """The sizes as a one-dimensional int64 tensor."""
        key = (self._builder.scope, sizes)
        if key not in self._computed:
            parts: list[Value] = []
            for _, group in groupby(sizes, lambda size: isinstance(size, int)):
                run = tuple(group)
                numbers = fixed(run)
                parts += [self._builder.integers(numbers, "sizes")] if numbers else map(self._size, run)
            self._computed[key] = self._builder.concat(parts)
        return self._computed[key]

    def _find(self, size: Size, scope: Scope) -> _Place | None:
        return next((self._places[s][size] for s in scope.lineage() if size in self._places.get(s, ())), None)

    def _multiple_of(self, size: Size) -> Size | None:
        known = (other for scope in self._builder.scope.lineage() for other in self._places.get(scope, ()))
        return next((other for other in known if is_positive(quotient(other, size) or 0)), None)

    def _can_read(self, size: Size) -> bool:
        bare = [Product(1, (symbol,)) for symbol in symbols_of(size)]
        return all(self._find(symbol, self._builder.scope) or self._multiple_of(symbol) for symbol in bare)

    def _size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self._builder.integers([size], "sizes")
        key = (self._builder.scope, size)
        if key not in self._computed:
            self._computed[key] = self._compute(size)
        return self._computed[key]

    def _compute(self, size: Product) -> Value:
        builder = self._builder
        if place := self._find(size, builder.scope):
            return builder.pick(self._as_vector(place), [place.position])
        factors: list[Size] = [Product(1, (symbol,)) for symbol in size.symbols]
        factors += [size.coefficient] if size.coefficient != 1 else []
        if len(factors) > 1:
            return reduce(lambda a, b: builder.add("Mul", [a, b]), map(self._size, factors))
        multiple = self._multiple_of(size)
        assert multiple
        return builder.add("Div", [self._size(multiple), self._size(quotient(multiple, size) or 1)])

    def _as_vector(self, place: _Place) -> Value:
        builder, holder = self._builder, place.holder
        if place.is_element:
            flat = (
                holder
                if len(holder.shape or ()) == 1
                else builder.add("Reshape", [holder, builder.integers([-1], "shape")])
            )
            return flat if holder.dtype == TensorProto.INT64 else builder.add("Cast", [flat], to=TensorProto.INT64)
        key = (builder.scope, holder)
        if key not in self._computed:
            self._computed[key] = builder.add("Shape", [holder], shape=(len(holder.shape or ()),))
            self._computed[key].dtype = TensorProto.INT64
        return self._computed[key]


def _lined_up(old: Shape, new: Shape) -> tuple[Shape, Shape] | None:
    """Both with size-1 axes added so that each symbolic size keeps its position, if they have the same ones."""
    symbolic = [size for size in old if not isinstance(size, int)]
    if symbolic != [size for size in new if not isinstance(size, int)]:
        return None
    for done in range(len(symbolic)):
        first, second = ([a for a, size in enumerate(shape) if not isinstance(size, int)][done] for shape in (old, new))
        old = (*old[:first], *[1] * (second - first), *old[first:])
        new = (*new[:second], *[1] * (first - second), *new[second:])
    return old, new


def _long_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _extra_units(longer: Shape, shorter: Shape) -> list[int]:
    """The size-1 axes without which `longer` is `shorter`, if there are such."""
    extra, matched = [], 0
    for axis, size in enumerate(longer):
        if shorter[matched : matched + 1] == (size,):
            matched += 1
        elif size == 1:
            extra.append(axis)
        else:
            return []
    return extra if matched == len(shorter) else []
