"""Appends nodes and constants to a scope."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from layoutopt.algebra.sizes import Shape
from layoutopt.files import Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.model import Array, Node, Scope, Value


def reshape_target(old: Shape, new: Shape) -> list[int] | None:
    """A constant target that is right at every size, 0 included, if there is one."""
    if 0 in new:
        return None
    symbolic = [axis for axis, size in enumerate(new) if not isinstance(size, int)]
    is_copied = all(old[axis : axis + 1] == new[axis : axis + 1] for axis in symbolic)
    if not is_copied and len(symbolic) > 1:
        return None
    return [size if isinstance(size, int) else 0 if is_copied else -1 for size in new]


class Builder:
    def __init__(self, scope: Scope, opset: int) -> None:
        self.scope = scope
        self.opset = opset
        self.origins: tuple[NodeProto, ...] = ()
        """What the nodes that are added from now on stand for."""
        self._constants: dict[tuple[Scope, str, tuple[int, ...], bytes], Value] = {}

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        """A control-flow node is appended after its bodies, so what goes to an outer scope comes before it."""
        self.scope, outer = scope, self.scope
        yield
        self.scope = outer

    def add(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        name: str = "",
        shape: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        """A node with one output, which has the first input's type and, unless one is given, its shape."""
        first = inputs[0]
        assert first
        node = Node(op_type, list(inputs), self.scope, NO_ATTRIBUTES.replace(**attributes), origins=self.origins)
        self.scope.nodes.append(node)
        name = name or f"layoutopt_{op_type.lower()}"
        return node.add_output(name, attributes.get("to", first.dtype), first.shape if shape is None else shape)

    def copy(self, value: Value, name: str, forbidden: Container[str]) -> Value:
        """The same tensor under a second name."""
        if "Identity" in forbidden and value.shape is not None:
            return self.add("Reshape", [value, self.integers([0] * len(value.shape), "shape")], name)
        return self.add("Identity", [value], name)

    def weight(self, name: str, weight: Weight) -> Value:
        value = Value(name, self.scope, None, weight.dtype, weight.shape, weight)
        self.scope.initializers[value] = weight
        return value

    def constant(self, array: Array, role: str) -> Value:
        key = (self.scope, array.dtype.str, array.shape, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.weight(f"layoutopt_{role}", Weight.of(array))
        return self._constants[key]

    def quantiser(self, op_type: str, value: Value, like: Node, name: str = "") -> Value:
        """A QuantizeLinear or DequantizeLinear with the domain, the constant scale and the zero point of another."""
        parameters = [self.constant(v.weight.array(), "quantisation") for v in like.inputs[1:] if v and v.weight]
        result = self.add(op_type, [value, *parameters], name, value.shape)
        self.scope.nodes[-1].domain = like.domain
        return result

    def requantised(self, value: Value, like: Node) -> Value:
        """Gives the operators before and after a QuantizeLinear and a DequantizeLinear of their own."""
        return self.quantiser("DequantizeLinear", self.quantiser("QuantizeLinear", value, like), like)

    def integers(self, numbers: Sequence[int], role: str) -> Value:
        return self.constant(np.array(numbers, np.int64), role)

    def scalar(self, number: float, dtype: int, role: str) -> Value:
        return self.constant(self.typed(number, dtype), role)

    @staticmethod
    def typed(numbers: Any, dtype: int | None) -> Array:
        return np.array(numbers, helper.tensor_dtype_to_np_dtype(dtype) if dtype else np.int64)

    def on_axes(self, op_type: str, value: Value, axes: Sequence[int], shape: Shape | None = None) -> Value:
        """An operator whose `axes` went from an attribute to an input at some opset."""
        if self.opset < (18 if op_type.startswith("Reduce") and op_type != "ReduceSum" else 13):
            return self.add(op_type, [value], shape=shape, axes=list(axes))
        return self.add(op_type, [value, self.integers(axes, "axes")], shape=shape)

    def concat(self, parts: Sequence[Value]) -> Value:
        return parts[0] if len(parts) == 1 else self.add("Concat", parts, axis=0)

    def pick(self, vector: Value, indices: Sequence[int]) -> Value:
        return self.add("Gather", [vector, self.integers(indices, "picks")], shape=(len(indices),))
