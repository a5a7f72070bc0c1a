"""Follows elements through the operators that only move them, so that the spelling of a move does not matter.

A tensor's *places* say for each element where in a source it comes from: counted from 1, negative if it was negated,
and 0 if it is a zero that was put in.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from layoutopt.algebra.sizes import fixed
from layoutopt.engine import RESHAPES, Array, Match, Node, Value
from layoutopt.engine.proofs import fixed_shape, proven, require, scalar_of
from layoutopt.rules.signature import NotProvenError
from layoutopt.shapes.contents import slices

_MOVERS = (*RESHAPES, "Transpose", "Expand", "Tile", "Slice", "Split", "Gather", "Concat", "Pad", "Neg")
_MOST_STEPS, _MOST_ELEMENTS = 8, 1 << 24


class Move(NamedTuple):
    source: Value
    places: Array


def own_places(value: Value) -> Array:
    shape = fixed_shape(value)
    require(0 < math.prod(shape) <= _MOST_ELEMENTS)
    return np.arange(1, math.prod(shape) + 1, dtype=np.int32).reshape(shape)


def moves_to(value: Value, m: Match, through: tuple[str, ...], rank: int | None = None) -> Iterator[Move]:
    """From each tensor that is the value's only source, through one of these operators. The nearest comes first."""
    source, has_passed = value, False
    for _ in range(_MOST_STEPS):
        if not (node := source.producer) or not node.is_a(*_MOVERS):
            return
        source, has_passed = node.operand(), has_passed or node.is_a(*through)
        if has_passed and rank in (None, len(source.shape or ())):
            with suppress(NotProvenError):
                yield Move(source, _places(value, {source: own_places(source)}, m, _MOST_STEPS))


def _places(value: Value, known: dict[Value, Array], m: Match, steps: int) -> Array:
    if value not in known:
        node = proven(value.producer)
        require(steps, node.is_a(*_MOVERS), math.prod(fixed_shape(value)) <= _MOST_ELEMENTS)
        data = node.inputs if node.is_a("Concat") else node.inputs[:1]
        known[value] = _moved(node, [_places(proven(each), known, m, steps - 1) for each in data], value, m)
    return known[value]


def _moved(node: Node, operands: list[Array], result: Value, m: Match) -> Array:
    x, shape, axis = operands[0], fixed_shape(result), node.attributes.get("axis", 0)
    match node.op_type:
        case "Transpose":
            return x.transpose(node.attributes.get("perm"))
        case "Expand":
            return np.broadcast_to(x, shape)
        case "Tile":
            return np.tile(x, m.setting("repeats", of=node))
        case "Concat":
            return np.concatenate(operands, axis)
        case "Gather":
            return np.asarray(x.take(m.setting("indices", of=node), axis))
        case "Neg":
            return -x
        case "Split":
            start = sum(fixed_shape(proven(each))[axis] for each in node.outputs[: node.outputs.index(result)])
            return x.take(range(start, start + shape[axis]), axis)
        case "Slice":
            for axis, *bounds in proven(slices(node)):
                x = x.take(np.arange(x.shape[axis])[slice(*proven(fixed(bounds)))], axis)
            require(x.shape == shape)
            return x
        case "Pad":
            require(m.setting("mode", of=node) == "constant", not node.input(3), not node.attributes.get("value"))
            require(not node.input(2) or scalar_of(node.input(2)) == 0)
            return np.pad(x, np.reshape(m.setting("pads", of=node), (2, -1)).T)
    return x.reshape(shape)
