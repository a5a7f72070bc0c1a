"""What a rule says about a node. A rule describes; it edits nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple, TypeAlias

from layoutopt.algebra.sizes import Shape
from layoutopt.graph.model import Node

ANY_LAYOUT = "*"
"""Labels an operand of which only the sizes or the type matter."""

Where: TypeAlias = str | int
"""An attribute's name, or an input's index."""


@dataclass(frozen=True)
class Axis:
    """Names the one axis with this label, in the first input or else the first output that has it."""

    where: Where
    label: str


@dataclass(frozen=True)
class Axes:
    """Lists the first input's axes with these labels, in the labels' order."""

    where: Where
    labels: str
    typed_like: int | None = None
    """An input whose integer type the list must share."""


@dataclass(frozen=True)
class RuntimeAxes:
    """Names axes of the first input, but only at run time."""

    where: int


@dataclass(frozen=True)
class PerAxis:
    """Holds one value for each axis of the result, `copies` times over. A shorter list is padded with ones."""

    where: Where
    copies: int = 1


@dataclass(frozen=True)
class FirstOf:
    """Names the first of the trailing axes with these labels."""

    where: str
    labels: str


@dataclass(frozen=True)
class Coordinates:
    """A constant with one column for each of these labels."""

    where: int
    labels: str


Parameter: TypeAlias = Axis | Axes | RuntimeAxes | PerAxis | FirstOf | Coordinates


class Signature(NamedTuple):
    """How a node's axes correspond, as in einsum: one letter per axis, and the same letter for the same axis.

    An operand that is None, or beyond the end, gets the layout that the original gave it. An operand with fewer axes
    than letters is broadcast.
    """

    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    parameters: tuple[Parameter, ...] = ()
    whole: str = ""
    """Axes that must stay in one piece and in order. Others may be cut into factors, which move separately."""
    grouping: str = ""
    """The orders allowed, if not all: `(ab)` stay together in any order, `[ab]` in this order. Groups nest."""
    collapsed: str = ""
    """Axes that have size 1 in the outputs."""
    kernel: str = ""
    """The row of the target's costs that prices it. It decides nothing else."""
    works_on: str = ""
    """The axes along which the kernel works. Its speed depends on where they are."""
    fronts: tuple[tuple[int, str], ...] = ()
    """Operands, counted over inputs and then outputs, that have one axis moved to the front, as with `transA`."""
    shapes: tuple[Shape, ...] = ()
    """Shapes that the letters refer to in place of the first input's and the first output's own."""
    cut_shapes: tuple[tuple[int, Shape], ...] = ()
    """For a variant, the same by slot: an operand's own shape with axes cut, merged or added."""
    full_rank: bool = False
    """Whether an operand that is broadcast is written with all its axes."""


class Rule(NamedTuple):
    """`describe` gets a node and the opset, and returns how it can run as the same operator, its own way first."""

    family: str
    axes: str
    follows: str
    describe: Callable[[Node, int], Sequence[Signature]]


class NotProvenError(Exception):
    """A rule lacks a fact that it needs, so the node stays as it is."""


MAX_RULE_RANK = 12


def shape_of(node: Node, index: int = 0) -> Shape:
    value = node.input(index)
    if value is None or value.shape is None or len(value.shape) > MAX_RULE_RANK:
        raise NotProvenError
    return value.shape


def result_shape(node: Node) -> Shape:
    value = node.outputs[0] if node.outputs else None
    if value is None or value.shape is None or len(value.shape) > MAX_RULE_RANK:
        raise NotProvenError
    return value.shape


def letters(count: int) -> str:
    return ascii_lowercase[:count]


def labels_of(node: Node, index: int = 0) -> str:
    return letters(len(shape_of(node, index)))


def pick(labels: str, axes: Sequence[int]) -> str:
    """The labels of these axes, which may count from the end."""
    if not all(-len(labels) <= axis < len(labels) for axis in axes):
        raise NotProvenError
    return "".join(labels[axis] for axis in axes)


def without(labels: str, dropped: str) -> str:
    return "".join(label for label in labels if label not in dropped)


def is_given(node: Node, where: Where) -> bool:
    return where in node.attributes.values if isinstance(where, str) else node.input(where) is not None


def numbers_at(node: Node, where: Where) -> list[int] | None:
    """An attribute or a constant input as a flat list. None if it is absent, or known only at run time."""
    if isinstance(where, str):
        found = node.attributes.get(where)
        return found if found is None or isinstance(found, list) else [found]
    value = node.input(where)
    return None if value is None or value.numbers is None else value.numbers.ravel().tolist()


def length_at(node: Node, where: Where) -> int:
    """How many numbers an attribute or a one-dimensional input holds."""
    if (numbers := numbers_at(node, where)) is not None:
        return len(numbers)
    shape = shape_of(node, where) if isinstance(where, int) else ()
    if len(shape) != 1 or not isinstance(shape[0], int):
        raise NotProvenError
    return shape[0]


def axes_at(node: Node, where: Where, labels: str, default: Sequence[int]) -> str | None:
    """The labels that an attribute or input names. None if it names them only at run time."""
    numbers = numbers_at(node, where) if is_given(node, where) else default
    return None if numbers is None else pick(labels, numbers)
