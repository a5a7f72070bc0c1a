"""A pattern describes how a value is computed:

    Op("Div", "x", Op("Sqrt", Op("Add", "variance", Constant("epsilon"))))

A string matches any value, and the same one wherever it recurs. One that ends in `?` matches an absent input too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, repeat
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from layoutopt.engine.forms import Limits
from layoutopt.engine.proofs import proven
from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.rules.registry import full_name, is_understood
from layoutopt.rules.schemas import defaults_of, schema_of

_COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "And", "Or", "Equal"})
_IDLE_ELEMENT = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}


Bound: TypeAlias = tuple[dict[str, Value], dict[Node, "Op"]]
"""The values by their names, and the nodes with their patterns."""


class Constant(NamedTuple):
    name: str


class Op:
    """The first result of one of these operators, such as `"Mul Div"`. A commutative one matches in either order.

    Matching is strict. An input or attribute that is not named here must be absent or at its default, unless the
    law reads it by `Match.setting` or carries it over by `Sketch.like`. A last operand `...` waives that.
    """

    def __init__(self, op_types: str | Sequence[str], *operands: Pattern | EllipsisType, name: str = "") -> None:
        self.op_types = tuple(op_types.split() if isinstance(op_types, str) else op_types)
        self.operands = [operand for operand in operands if not isinstance(operand, EllipsisType)]
        self.is_strict, self.name = len(self.operands) == len(operands), name

    def matches(self, node: Node, opset: int, so_far: Bound = ({}, {})) -> list[Bound]:
        """Each way in which the node fits."""
        is_fit = node.is_a(*self.op_types) or (node.domain and full_name(node) in self.op_types)
        if not (is_fit and node.outputs and node.outputs[0] and (node.domain or is_understood(node.op_type, opset))):
            return []
        is_pair = node.op_type in _COMMUTATIVE and len(node.inputs) == 2 and self.operands
        start, found = _bound(self.name, node.result, (so_far[0], {**so_far[1], node: self})), []
        for inputs in (node.inputs, node.inputs[::-1]) if is_pair else (node.inputs,):
            ways = start
            for pattern, value in zip(self.operands, chain(inputs, repeat(None)), strict=False):
                ways = [way for earlier in ways for way in _fits(pattern, value, opset, earlier)]
                if not ways:
                    break
            found += ways
        return found


Pattern: TypeAlias = Op | Constant | str


@dataclass
class Match:
    """`m.x` is the value that the pattern names `x`."""

    root: Node
    index: Index
    limits: Limits
    values: dict[str, Value] = field(default_factory=dict)
    nodes: dict[Node, Op] = field(default_factory=dict)
    _read: frozenset[tuple[Node, str]] = frozenset()

    def __getattr__(self, name: str) -> Value:
        return self.values[name]

    @property
    def opset(self) -> int:
        return self.limits.opset

    def get(self, name: str) -> Value | None:
        return self.values.get(name)

    def node(self, name: str) -> Node:
        """The maker of a named value."""
        return proven(self.values[name].producer)

    def setting(self, name: str, default: Any = None, of: Node | None = None) -> Any:
        """An attribute of the root or another node or, where this opset has that as an input, its constant numbers."""
        node = of or self.root
        self._read |= {(node, name)}
        inputs, defaults = interface(node.op_type, self.opset, node.domain)
        if name in inputs and (given := node.input(inputs.index(name))):
            return proven(given if given.is_constant else None).array().tolist()
        return node.attributes.get(name, defaults.get(name, default))

    def overlooks(self, node: Node, twins: Sequence[Node]) -> bool:
        """Whether a matched node has an input or attribute that was neither named, read nor carried over to a twin."""
        if not self.nodes[node].is_strict or node.is_a(*RESHAPES):  # all that a Reshape does shows in its result
            return False
        inputs, defaults = interface(node.op_type, self.opset, node.domain)
        for slot, value in list(enumerate(node.inputs))[len(self.nodes[node].operands) :]:
            is_read = slot < len(inputs) and (node, inputs[slot]) in self._read
            if value and not is_read and not any(twin.input(slot) is value for twin in twins):
                return True
        for name, given in node.attributes.values.items():
            is_idle = given == defaults.get(name) or (name in _IDLE_ELEMENT and set(given) <= {_IDLE_ELEMENT[name]})
            is_minded = (node, name) in self._read or (name == "kernel_shape" and "Conv" in node.op_type)
            if not (is_idle or is_minded or any(twin.attributes.get(name) == given for twin in twins)):
                return True
        return False


@cache
def interface(op_type: str, opset: int, domain: str = "") -> tuple[list[str], dict[str, Any]]:
    """The names of a standard operator's inputs, and the defaults of its attributes."""
    if domain:
        return [], {}
    schema = proven(schema_of(op_type, opset))
    return [each.name for each in schema.inputs], defaults_of(schema)


def _bound(name: str, value: Value, so_far: Bound) -> list[Bound]:
    values, nodes = so_far
    if not name:
        return [so_far]
    return [({**values, name: value}, nodes)] if values.get(name, value) is value else []


def _fits(pattern: Pattern, value: Value | None, opset: int, so_far: Bound) -> list[Bound]:
    if isinstance(pattern, Op):
        maker = value.producer if value else None
        return pattern.matches(maker, opset, so_far) if maker and maker.outputs[0] is value else []
    name = pattern if isinstance(pattern, str) else pattern.name
    if value is None:
        return [so_far] * name.endswith("?")
    return _bound(name.rstrip("?"), value, so_far) if isinstance(pattern, str) or value.is_constant else []
