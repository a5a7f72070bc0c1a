"""Computes a tensor in pieces, each from the same piece of what it is made of, as far up as that repeats no work."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.engine import RESHAPES, Array, Match, Node, Sketch, Value
from layoutopt.engine.proofs import known_shape, length, proven, rank, require, resized
from layoutopt.laws.activations import is_activation
from layoutopt.laws.columns import picks
from layoutopt.rules.signature import NotProvenError

NOBODY = -1
_MOVES = ("Transpose", *RESHAPES)
_POOLS = ("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool")
_ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax")
_MOST_NODES = 64


class Cut(NamedTuple):
    axis: int
    owners: tuple[int, ...]
    """For each place along the axis, the number of its piece."""

    @staticmethod
    def into(axis: int, size: int, places: Iterable[Array]) -> "Cut":
        owners = np.full(size, NOBODY)
        for number, at in enumerate(places):
            require(at.size, np.all(np.diff(at.ravel()) > 0), np.all(owners[at] == NOBODY))
            owners[at] = number
        return Cut(axis, tuple(owners.tolist()))

    @staticmethod
    def singly(axis: int, size: int) -> "Cut":
        return Cut(axis, tuple(range(size)))

    @property
    def places(self) -> list[Array]:
        owners = np.array(self.owners)
        return [np.flatnonzero(owners == number) for number in range(owners.max() + 1)]

    @property
    def is_in_runs(self) -> bool:
        return all(at[-1] - at[0] < len(at) for at in self.places)

    def on(self, axis: int) -> "Cut":
        return Cut(axis, self.owners)

    def reshaped(self, old: Shape, new: Shape) -> "Cut":
        """The same elements, if they lie along one axis of the new shape too."""
        inner = math.prod(proven(fixed(old[self.axis + 1 :])))
        for axis in reversed(range(len(new))):
            size, *rest = proven(fixed(new[axis:]))
            step = math.gcd(inner, math.prod(rest))
            period = math.lcm(len(self.owners) * inner, size * math.prod(rest))
            if size > 1 and step == min(inner, math.prod(rest)):
                line = np.resize(np.repeat(self.owners, inner // step), period // step)
                grid = line.reshape(-1, size, math.prod(rest) // step)
                if np.all(grid == grid[:1, :, :1]):
                    return Cut(axis, tuple(grid[0, :, 0].tolist()))
        raise NotProvenError


class Pieces:
    """Of `value`, for these of its readers. With `into_weights`, a linear layer becomes one for each piece."""

    def __init__(self, m: Match, op: Sketch, value: Value, cut: Cut, readers: Iterable[Node], into_weights: bool):
        self._m, self._op, self._into_weights = m, op, into_weights
        self.region: dict[Node, tuple[Cut, Sequence[Cut | None]]] = {}
        """The nodes that run once for each piece, with the cuts of the result and of the operands."""
        self._made: dict[tuple[Value, Cut], list[Value]] = {}
        self._grow(value, cut, readers)
        self._start = value, cut

    def build(self) -> list[Value]:
        """They hold the right elements in the right order, in any shape."""
        return self._of(*self._start)

    def _grow(self, start: Value, cut: Cut, readers: Iterable[Node]) -> None:
        """A node joins once all its readers want the same pieces. A move joins anyway, as it does no work."""
        index, pending = self._m.index, [(start, cut)]
        wanted = defaultdict[Value | None, list[Cut | None]](list, {start: [cut for _ in readers]})
        for value, cut in pending:
            node = value.producer
            if not node or node in self.region or not value.varies or node.scope is not self._m.root.scope:
                continue
            is_ours = wanted[value] == [cut] * len(index.readers[value]) and value not in index.exported
            is_ours |= node is self._m.root
            with suppress(NotProvenError):
                require(is_ours or node.is_a(*_MOVES), len(self.region) < _MOST_NODES, len(node.outputs) == 1)
                self.region[node] = cut, (cuts := self._through(node, cut))
                for operand, own in zip(node.inputs, cuts, strict=False):
                    wanted[operand].append(own if is_ours else None)
                    pending += [(operand, own)] if operand and own else []

    def _through(self, node: Node, cut: Cut) -> Sequence[Cut | None]:
        """The cut of each leading operand. None stands for one that every piece needs whole."""
        x, get, last = node.operand(), node.attributes.get, rank(node.result) - 1
        require(len(cut.owners) > 1)

        def aligned(value: Value | None) -> Cut | None:
            axis = cut.axis - last - 1 + rank(value) if value else -1
            return cut.on(axis) if value and axis >= 0 and length(value, axis) != 1 else None

        if node.is_a("Transpose"):
            return [cut.on(proven(get("perm"))[cut.axis])]
        if node.is_a(*RESHAPES):
            own = cut.reshaped(known_shape(node.result), known_shape(x))
            require(self._into_weights or own.is_in_runs)
            return [own]
        if is_activation(node):
            require(self._op.opset >= 7, not node.domain)
            return list(map(aligned, node.inputs))
        if node.is_a("Concat"):
            return [] if get("axis") % (last + 1) == cut.axis else [cut] * len(node.inputs)
        if node.is_a("Slice", *_ALONG_AN_AXIS):
            require(self._working_axis(node) != cut.axis, all(rank(v) <= 1 for v in node.inputs[1:] if v))
            return [cut]
        if node.is_a(*_REDUCTIONS):
            return [cut.on(self._kept_axes(node)[cut.axis])]
        if node.is_a("MatMul"):
            require(min(rank(x), rank(node.operand(1))) > 1, self._into_weights or cut.axis < last)
            return [aligned(x) if cut.axis != last else None, aligned(node.input(1)) if cut.axis != last - 1 else None]
        if node.is_a("Gemm"):
            require(self._into_weights or not cut.axis, not get("transA"))
            weight = cut.on(0 if get("transB") else 1)
            return [*((None, weight) if cut.axis else (cut, None)), aligned(node.input(2))]
        require(cut.axis == 1, node.is_a("Conv", "BatchNormalization", *_POOLS), not get("training_mode"))
        if not node.is_a("Conv"):
            require(all(rank(value) == 1 for value in node.inputs[1:] if value))
            return [cut, *[cut.on(0)] * 4]
        groups = np.reshape(cut.owners, (get("group", 1), -1))
        require(self._into_weights, len(groups) == 1 or np.all(groups == groups[:, :1]))
        channels = Cut(1, tuple(groups[:, 0].repeat(length(node.operand(1), 1)).tolist()))
        return [channels if len(groups) > 1 else None, cut.on(0), cut.on(0)]

    def _reduced_axes(self, node: Node) -> list[int]:
        axes = [axis % rank(node.operand()) for axis in self._m.setting("axes", [], of=node)]
        require(axes)
        return axes

    def _kept_axes(self, node: Node) -> list[int]:
        """For each axis of a reduction's result, the operand's. A reduced one cannot be cut, as its length is 1."""
        axes, keeps = self._reduced_axes(node), rank(node.result) == rank(node.operand())
        return [axis for axis in range(rank(node.operand())) if keeps or axis not in axes]

    def _working_axis(self, node: Node) -> int:
        if node.is_a("Slice"):
            return picks(node)[0]
        axis: int = self._m.setting("axis", of=node) % rank(node.result)
        takes_the_rest = node.is_a("LayerNormalization", "RMSNormalization") or self._op.opset < 13
        require(axis == rank(node.result) - 1 or not takes_the_rest)
        return axis

    def _of(self, value: Value, cut: Cut) -> list[Value]:
        if (value, cut) not in self._made:
            node = value.producer
            is_inside = node and node in self.region and self.region[node][0] == cut
            self._made[value, cut] = self._each(node, cut) if node and is_inside else self._taken(value, cut)
        return self._made[value, cut]

    def _each(self, node: Node, cut: Cut) -> list[Value]:
        op, cuts, places = self._op, self.region[node][1], cut.places
        if not cuts:
            return [op.joined(list(self._among(node, cut.axis, at)), cut.axis) for at in places]
        is_flat = all(len(at) == 1 for at in places) and _can_drop(node, cut.axis)
        if node.is_a(*RESHAPES):
            return self._of(node.operand(), proven(cuts[0]))
        operands: list[Sequence[Value | None]] = []
        for value, own in zip(node.inputs, [*cuts, *[None] * len(node.inputs)], strict=False):
            axis = cut.axis - rank(node.result) + rank(value) if value and is_flat else -1
            if value and own:
                shapes = (resized(known_shape(value), own.axis, len(at)) for at in own.places)
                pairs = zip(self._of(value, own), shapes, strict=True)
                operands.append([op.reshape(piece, _without(shape, axis)) for piece, shape in pairs])
            else:
                whole = op.reshape(value, _without(known_shape(value), axis)) if value and axis >= 0 else value
                operands.append([whole] * len(places))
        dropped = cut.axis if is_flat else rank(node.result)
        return [self._again(node, inputs, dropped) for inputs in zip(*operands, strict=True)]

    def _again(self, node: Node, inputs: Sequence[Value | None], dropped: int) -> Value:
        op, x = self._op, proven(inputs[0])
        if node.is_a("Transpose"):
            return op.moved(x, node.attributes.get("perm"))
        if node.is_a(*_REDUCTIONS):
            inner = self.region[node][1][0]
            axes = self._reduced_axes(node)
            if inner and length(x, inner.axis) == 1 and inner.axis < min(axes):
                x, axes = op.reshape(x, _without(known_shape(x), inner.axis)), [axis - 1 for axis in axes]
            return op.several(1, node.op_type, x, axes=axes)[0]
        if node.is_a("Conv") and node.attributes.get("group", 1) > 1:
            return op.like(node, *inputs, group=length(x, 1) // length(node.operand(1), 1))
        if not node.is_a("Slice", "Concat", *_ALONG_AN_AXIS):
            return op.like(node, *inputs)
        axis = node.attributes.get("axis") % rank(node.result) if node.is_a("Concat") else self._working_axis(node)
        axis -= axis > dropped
        return op.taken(x, axis, picks(node)[1][0]) if node.is_a("Slice") else op.like(node, *inputs, axis=axis)

    def _among(self, concat: Node, axis: int, places: Array) -> Iterable[Value]:
        for value in filter(None, concat.inputs):
            if (own := places[(places >= 0) & (places < length(value, axis))]).size:
                yield self._op.taken(value, axis, own)
            places = places - length(value, axis)

    def _taken(self, value: Value, cut: Cut) -> list[Value]:
        places = cut.places
        if not (value.varies and places[1:] and np.array_equal(np.concatenate(places), range(len(cut.owners)))):
            return [self._op.taken(value, cut.axis, at) for at in places]
        for other in self._m.index.readers[value]:
            with suppress(NotProvenError):
                require(other.is_a("Split"), other is not self._m.root, other.scope is self._m.root.scope)
                require(Cut.into(*_picked(other)) == cut)
                return list(map(proven, other.outputs))
        return self._op.several(len(places), "Split", value, axis=cut.axis, split=list(map(len, places)))


def _picked(picker: Node) -> tuple[int, int, list[Array]]:
    axis, places = picks(picker)
    return axis, length(picker.operand(), axis), places


def _can_drop(node: Node, axis: int) -> bool:
    """An axis of length 1 among the last three would leave an NPU's tiles mostly empty."""
    if node.is_a("MatMul"):
        return axis < rank(node.result) - 2
    return axis < rank(node.result) - 1 and (is_activation(node) or node.is_a("Slice", "Concat", *_ALONG_AN_AXIS))


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :] if axis >= 0 else shape
