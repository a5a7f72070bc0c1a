"""One small matcher for all rewrites. A template describes how a value is computed:

    op("Div", "x", op("Sqrt", op("Add", "variance", constant("epsilon"))))

A string matches any value, and the same one wherever it recurs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from layoutopt.graph.model import Node, Value

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_COMMUTATIVE = frozenset({"Add", "Mul", "Max", "Min", "And", "Or", "Equal"})


@dataclass(frozen=True, slots=True)
class Match:
    values: dict[str, Value]
    nodes: tuple[Node, ...]
    """Those that an `op` matched, in running order."""

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    def node(self, name: str) -> Node:
        """The maker of a named value."""
        producer = self.values[name].producer
        assert producer
        return producer


Template: TypeAlias = str | Callable[[Value, Match], Iterator[Match]]


def matches(template: Template, value: Value, so_far: Match | None = None) -> Iterator[Match]:
    """Each way in which the value fits."""
    so_far = so_far or Match({}, ())
    if not isinstance(template, str):
        yield from template(value, so_far)
    elif not template or so_far.values.get(template) is value:
        yield so_far
    elif template not in so_far.values:
        yield Match({**so_far.values, template: value}, so_far.nodes)


def op(op_types: str, *operands: Template, name: str = "", where: Callable[[Node], object] = bool) -> Template:
    """The result of one of these standard operators, such as `"Mul Div"`. Inputs beyond `operands` may be anything.

    A commutative operator matches in either order. All nodes of a match are in one scope.
    """
    types = op_types.split()

    def match(value: Value, so_far: Match) -> Iterator[Match]:
        node = value.producer
        if not (node and node.is_a(*types) and node.outputs[0] is value and where(node)):
            return
        is_pair = node.op_type in _COMMUTATIVE and len(node.inputs) == 2
        for named in matches(name, value, so_far):
            for inputs in (node.inputs, node.inputs[::-1]) if is_pair else (node.inputs,):
                for found in _each(operands, inputs, named):
                    if all(other.scope is node.scope for other in found.nodes):
                        yield found if node in found.nodes else Match(found.values, (*found.nodes, node))

    return match


def _each(templates: Sequence[Template], values: Sequence[Value | None], so_far: Match) -> Iterator[Match]:
    if not templates:
        yield so_far
    elif values and values[0]:
        for found in matches(templates[0], values[0], so_far):
            yield from _each(templates[1:], values[1:], found)


def constant(name: str = "", *, equal_to: float | None = None) -> Template:
    def match(value: Value, so_far: Match) -> Iterator[Match]:
        if value.is_constant and (equal_to is None or scalar_of(value) == equal_to):
            yield from matches(name, value, so_far)

    return match


def either(*templates: Template) -> Template:
    """The first is tried first."""
    return lambda value, so_far: (found for template in templates for found in matches(template, value, so_far))


def maybe(op_types: str, operand: Template, *more: Template, name: str = "") -> Template:
    """The operand, with or without this operator applied to it."""
    return either(op(op_types, operand, *more, name=name), operand)


def scalar_of(value: Value | None) -> float | None:
    """The number in a constant that holds just one."""
    if value is None or not value.is_constant or any(size != 1 for size in value.shape or ()):
        return None
    number = value.array().item()
    return None if isinstance(number, str | bytes) else float(number)
