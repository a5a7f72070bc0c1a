"""Builds a law's expression beside the graph, which it does not touch."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from onnx import TensorProto

from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.engine.constants import evaluate, folded, literal, require_as_attribute, stored
from layoutopt.engine.proofs import fixed_shape, known_shape, length, proven, rank, require, resized
from layoutopt.files import Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES, Attributes
from layoutopt.graph.builder import Builder, reshape_target
from layoutopt.graph.model import RESHAPES, Array, Graph, Node, Scope, Value
from layoutopt.rules.registry import Rules
from layoutopt.rules.schemas import schema_of
from layoutopt.shapes import infer_node

_LARGEST_TABLE = 1 << 24


class Sketch(Builder):
    """`op.Add(x, 1.0)` is the result of a new node, with its type and shape. On constants alone it is a constant.

    A number, list or array becomes a constant of the type that its place calls for. A keyword is an attribute or an
    input, whichever the model's opset has by that name: `op.ReduceSum(x, axes=[1])`.
    """

    def __init__(self, graph: Graph, rules: Rules, scope: Scope) -> None:
        super().__init__(scope, graph.opset)
        self.nodes: list[Node] = []
        self.twins: dict[Node, Node] = {}
        """For each node that `like` made, the old one."""
        self.proofs: list[Callable[[], bool]] = []
        self._graph = graph
        self._infer = partial(infer_node, graph, rules)

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **settings: self.several(1, op_type, *inputs, **settings)[0]

    def several(self, count: int, op_type: str, /, *given: Any, **settings: Any) -> list[Value]:
        """The results of a node that has `count` of them. A setting that is None is left out."""
        kinds, names = proven(_inputs_of(op_type, self.opset))
        inputs, attributes = dict(enumerate(given)), {}
        for name, setting in settings.items():
            if setting is not None and name in names:
                inputs[names.index(name)] = setting
            elif setting is not None:
                attributes[name] = setting
        # A runtime may refuse an empty name at the end.
        last = max((slot for slot, each in inputs.items() if each is not None), default=-1)
        places = [(inputs.get(slot), kinds[min(slot, len(kinds) - 1)]) for slot in range(last + 1)]
        types = {kind: each.dtype for each, kind in places if isinstance(each, Value)}
        values = [None if each is None else self.operand(each, types.get(kind)) for each, kind in places]
        return self._append(Node(op_type, values, self.scope, _attributes(NO_ATTRIBUTES, attributes, values)), count)

    def add(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        name: str = "",
        shape: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def weight(self, name: str, weight: Weight) -> Value:
        return Value(name, self.scope, None, weight.dtype, weight.shape, weight)

    def operand(self, given: Any, dtype: int | None = None) -> Value:
        """A value as it is, and anything else as a constant."""
        return given if isinstance(given, Value) else self.constant(literal(given, dtype), "constant")

    def derived(self, constant: Value, step: Callable[[Array], Array], shape: Sequence[int] | None = None) -> Value:
        """`step(constant)`, in the constant's type. It is computed when the model is written."""
        sizes = None if shape is None else tuple(shape)
        weight = stored(constant).mapped(lambda old: step(old).astype(old.dtype).reshape(sizes or old.shape), sizes)
        return self.weight("layoutopt_weight", weight)

    def table(self, shape: Sequence[int], make: Callable[[], Array], dtype: int = TensorProto.FLOAT) -> Value:
        """A large constant, which is computed only if the law is applied. The bound holds where no cost does."""
        require(math.prod(shape) <= _LARGEST_TABLE)
        return self.derived(self.operand(0, dtype), lambda _: make(), shape)

    def require_later(self, holds: Callable[[], bool]) -> None:
        """A proof that has to read weights, and so is made only for the change that is chosen."""
        self.proofs.append(holds)

    def computed(self, value: Value) -> Array:
        """What onnxruntime makes of one new node on constants."""
        node = proven(value.producer)
        for slot, operand in enumerate(filter(None, node.inputs)):
            operand.name = f"layoutopt_constant_{slot}"
        return proven(next(iter(evaluate([node], [value], self._graph)), None))

    def like(self, node: Node, *inputs: Any, **changes: Any) -> Value:
        """The same operator, with its leading inputs and some attributes changed. None drops one of either."""
        first = next((each.dtype for each in inputs if isinstance(each, Value)), None)
        values = [None if each is None else self.operand(each, first) for each in inputs]
        values += node.inputs[len(values) :]
        while values and values[-1] is None:
            values.pop()
        return self.twin(node, values, _attributes(node.attributes, changes, values))[0]

    def twin(self, node: Node, inputs: Sequence[Value | None], attributes: Attributes | None = None) -> list[Value]:
        """All results of the same operator on these inputs."""
        require(not node.bodies)
        twin = replace(node, inputs=list(inputs), scope=self.scope, outputs=[], members=())
        twin.attributes, self.twins[twin] = attributes or node.attributes, node
        return self._append(twin, len(node.outputs))

    def repeat(self, nodes: Iterable[Node], swapped: Mapping[Value, Value]) -> dict[Value | None, Value]:
        """Runs old nodes, which come in running order, on other values. Gives what stands for each value then."""
        twins: dict[Value | None, Value] = {old: new for old, new in swapped.items()}  # noqa: C416
        for node in nodes:
            twins |= zip(node.outputs, self.twin(node, [twins.get(v, v) for v in node.inputs]), strict=True)
        return twins

    def reshape(self, value: Value, shape: Sequence[Any]) -> Value:
        """The sizes may be symbolic. A run of Reshapes is one."""
        shape, source = tuple(shape), value
        while value.shape != shape and source.producer and source.producer.is_a(*RESHAPES):
            source = source.producer.operand()
            if source.shape == shape or (source.shape is not None and reshape_target(source.shape, shape) is not None):
                value = source
        if value.shape != shape:
            value = self.Reshape(value, proven(reshape_target(known_shape(value), shape)))
            require(value.shape == shape or fixed(shape) is None)
            value.shape = shape
        return value

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        return value if list(perm) == sorted(perm) else self.Transpose(value, perm=list(perm))

    def moved(self, value: Value, perm: Sequence[int]) -> Value:
        """A Transpose without the axes of length 1, which is none at all if only those move."""
        shape = known_shape(value)
        kept = [axis for axis in range(len(shape)) if shape[axis] != 1]
        order = [kept.index(axis) for axis in perm if axis in kept]
        if order != sorted(order):
            ones = int(shape[0] == 1 and perm[0] == 0)
            value = self.reshape(value, [*[1] * ones, *(shape[axis] for axis in kept)])
            value = self.transpose(value, [*range(ones), *(axis + ones for axis in order)])
        return self.reshape(value, [shape[axis] for axis in perm])

    def taken(self, value: Value, axis: int, places: Array) -> Value:
        """These places along an axis: by a Slice if they lie evenly, and else by a Gather."""
        if value.is_constant:
            sizes = resized(fixed_shape(value), axis, len(places))
            return self.derived(value, lambda array: array.take(places, axis), proven(fixed(sizes)))
        step = int(np.diff(places).max(initial=1))
        if np.all(np.diff(places) == step):
            return self.sliced(value, axis, int(places[0]), int(places[-1]) + 1, step)
        return self.Gather(value, places, axis=axis)

    def sliced(self, value: Value, axis: int, start: int, end: int, step: int = 1) -> Value:
        if (start, end, step) == (0, known_shape(value)[axis], 1):
            return value
        steps = None if step == 1 else [step]
        return self.Slice(value, starts=[start], ends=[end], axes=[axis % rank(value)], steps=steps)

    def padded(self, value: Value, axis: int, before: int, after: int, filler: float = 0) -> Value:
        pads = np.zeros((2, rank(value)), int)
        pads[:, axis] = before, after
        fill = {"constant_value" if self.opset >= 11 else "value": filler or None}
        return self.Pad(value, pads=pads.ravel().tolist(), **fill) if before or after else value

    def cast(self, value: Value, dtype: int) -> Value:
        if value.dtype == dtype:
            return value
        return self.operand(value.array(), dtype) if value.is_constant else self.Cast(value, to=dtype)

    def product_along(self, value: Value, axis: int, matrix: Any) -> Value:
        """Each line along the axis, times the matrix."""
        order = [*(other for other in range(rank(value)) if other != axis), axis]
        return self.transpose(self.MatMul(self.transpose(value, order), matrix), np.argsort(order).tolist())

    def joined(self, pieces: Sequence[Value], axis: int) -> Value:
        return pieces[0] if len(pieces) == 1 else self.Concat(*pieces, axis=axis % rank(pieces[0]))

    def split(self, value: Value, axis: int, count: int) -> list[Value]:
        """Into equal pieces."""
        sizes = [length(value, axis) // count] * count
        return [value] if count == 1 else self.several(count, "Split", value, axis=axis % rank(value), split=sizes)

    def quantiser(self, op_type: str, value: Value, like: Node, name: str = "") -> Value:
        return self._append(Node(op_type, [value, *like.inputs[1:]], self.scope, domain=like.domain), 1)[0]

    def _append(self, node: Node, count: int) -> list[Value]:
        results = [node.add_output(f"layoutopt_{node.op_type.lower()}") for _ in range(count)]
        self._infer(node)
        require(results[0].shape is not None or results[0].dtype or results[0].container)
        if weight := folded(node, self.opset):
            return [self.weight("layoutopt_weight", weight)]
        self.nodes.append(node)
        return results


def _attributes(old: Attributes, changes: Mapping[str, Any], inputs: Sequence[Value | None]) -> Attributes:
    for setting in changes.values():
        if isinstance(setting, float):
            require_as_attribute(setting, inputs[0].dtype if inputs and inputs[0] else 0)
    if dropped := {name for name, setting in changes.items() if setting is None}:
        old = Attributes(proto for proto in old.protos if proto.name not in dropped)
    return old.replace(**{name: setting for name, setting in changes.items() if name not in dropped})


@cache
def _inputs_of(op_type: str, opset: int) -> tuple[list[str], list[str]] | None:
    """Their type variables, and their names. None if the opset lacks the operator."""
    if not (schema := schema_of(op_type, opset)) or schema.deprecated:
        return None
    return [formal.type_str for formal in schema.inputs], [formal.name for formal in schema.inputs]
