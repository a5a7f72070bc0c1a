"""Makes a node's axes, pads, scales and the like follow its layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Node, Value
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import (
    Axes,
    Axis,
    Coordinates,
    FirstOf,
    Parameter,
    PerAxis,
    RuntimeAxes,
    Where,
    length_at,
    numbers_at,
)


class ParameterEditor:
    """`inputs` and `attributes` start as the old node's, and end as the new node's."""

    def __init__(self, node: Node, inputs: list[Value | None], frame: Frame, layout: Layout, builder: Builder) -> None:
        self.inputs, self.attributes = inputs, node.attributes
        self._node, self._frame, self._builder = node, frame, builder
        self._stored = {slot: frame.labels(slot, layout) for slot in frame.operands if frame.signature.parameters}
        for parameter in frame.signature.parameters:
            self._edit(parameter)

    def _edit(self, parameter: Parameter) -> None:
        first = next(iter(self._stored.values()))
        match parameter:
            case Axis(where, label):
                self._set(where, next(labels.index(label) for labels in self._stored.values() if label in labels))
            case Axes(where, labels, typed_like):
                self._set(where, [at for label in labels for at, own in enumerate(first) if own == label], typed_like)
            case FirstOf(where, labels):
                self._set(where, len(first.rstrip(labels)))
            case RuntimeAxes(where):
                self._look_up_axes(where, [first.index(label) for label in self._logical(0)])
            case PerAxis(where, copies):
                self._reorder(where, copies)
            case Coordinates(where, labels):
                self._reorder_columns(where, [labels.index(label) for label in first if label in labels])

    def _logical(self, slot: int) -> str:
        return "".join(self._frame.operands[slot].sizes)

    def _set(self, where: Where, new: Any, typed_like: int | None = None) -> None:
        if isinstance(where, str):
            self.attributes = self.attributes.replace(**{where: new})
            return
        old = self._node.input(where)
        if old and numbers_at(self._node, where) == np.ravel(new).tolist():
            return
        model = old or self._node.input(typed_like or where)
        numbers = self._builder.typed(new, model.dtype if model else None)
        if old and old.shape is not None and not isinstance(new, list):
            numbers = numbers.reshape((1,) * len(old.shape))
        self.inputs += [None] * (where + 1 - len(self.inputs))
        self.inputs[where] = self._builder.constant(numbers, "axes" if isinstance(new, int) else "values")

    def _look_up_axes(self, where: int, table: list[int]) -> None:
        # Gather takes negative indices only from opset 11, as do the operators that take axes at run time.
        numbers = self._builder.typed(table, self._node.operand(where).dtype)
        self.inputs[where] = self._builder.add("Gather", [self._builder.constant(numbers, "axes"), self.inputs[where]])

    def _reorder(self, where: Where, copies: int) -> None:
        slot = self._frame.first_output
        logical = self._logical(slot)
        axes = [logical.index(label) for label in self._stored[slot]]
        halves = [[copy * len(logical) + axis for axis in axes] for copy in range(copies)]
        if (numbers := numbers_at(self._node, where)) is not None:
            numbers = [1] * (copies * len(logical) - len(numbers)) + numbers
            self._set(where, [numbers[index] for half in halves for index in half])
        elif axes != list(range(len(logical))):
            assert isinstance(where, int)
            self._reorder_at_run_time(where, halves)

    def _reorder_at_run_time(self, where: int, halves: Sequence[Sequence[int]]) -> None:
        builder, vector = self._builder, self.inputs[where]
        assert vector
        if self._node.is_a("Expand") and (missing := len(halves[0]) - length_at(self._node, where)):
            vector = builder.concat([builder.integers([1] * missing, "sizes"), vector])
        self.inputs[where] = builder.concat([builder.pick(vector, half) for half in halves])

    def _reorder_columns(self, where: int, columns: list[int]) -> None:
        if columns != sorted(columns):
            indices, old = self.inputs[where], self._node.operand(where)
            assert indices
            points = indices.weight.array() if indices.weight else old.numbers
            assert points is not None
            self.inputs[where] = self._builder.constant(points[..., columns], "indices")
