"""A signature together with a node's shapes: the layouts in which the node can run, and what each means per operand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple, TypeAlias

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Factor, Order
from layoutopt.algebra.sizes import Shape, Size, product
from layoutopt.rules import groupings
from layoutopt.rules.signature import ANY_LAYOUT, NotProvenError, Signature


class Piece(NamedTuple):
    """A labelled axis, or with a size, one factor of it."""

    label: str
    size: Size | None = None
    stride: Size = 1


Layout: TypeAlias = tuple[Piece, ...]
"""All of a node's axes in stored order. Each operand is stored as the pieces that it has are ordered here."""


class Operand(NamedTuple):
    sizes: dict[str, Size]
    """By label, in logical order, with ones for the axes that broadcasting adds."""
    rank: int
    front: str


class Frame:
    """Operands are counted by slot: the inputs, and then the outputs."""

    def __init__(self, signature: Signature, inputs: Sequence[Shape | None], outputs: Sequence[Shape | None]) -> None:
        self.signature = signature
        self.first_output = len(inputs)
        self.operands: dict[int, Operand] = {}
        for start, terms, shapes in ((0, signature.inputs, inputs), (len(inputs), signature.outputs, outputs)):
            for slot, (labels, shape) in enumerate(zip(terms, shapes, strict=False), start):
                if labels is not None and labels != ANY_LAYOUT and shape is not None:
                    seen = signature.shapes[bool(start)] if signature.shapes else shape
                    self._bind(slot, labels, dict(signature.cut_shapes).get(slot, seen))
        lengths: dict[str, set[Size]] = {}
        for operand in sorted(self.operands.values(), key=lambda operand: -len(operand.sizes)):
            for label, size in operand.sizes.items():
                lengths.setdefault(label, set()).update({size} - {1})
        self._long = {label for label, sizes in lengths.items() if sizes}
        # Sizes that are not provably equal cannot be cut alike.
        self._whole = {*signature.whole, *(label for label, sizes in lengths.items() if len(sizes) > 1)}
        self._grouping = groupings.parse(signature.grouping or f"({''.join(lengths)})")
        self._orders: dict[tuple[int, Layout], Order] = {}
        self._shapes: dict[tuple[int, Layout], Shape] = {}
        self.own_layout: Layout = tuple(map(Piece, self._grouping.labels()))

    def _bind(self, slot: int, labels: str, shape: Shape) -> None:
        if len(shape) > len(labels) or (slot >= self.first_output and len(shape) < len(labels)):
            raise NotProvenError
        padded = (1,) * (len(labels) - len(shape)) + shape
        front = dict(self.signature.fronts).get(slot, "")
        rank = len(labels) if self.signature.full_rank and shape else len(shape)
        self.operands[slot] = Operand(dict(zip(labels, padded, strict=True)), rank, front)

    def _pieces(self, slot: int, layout: Layout) -> list[tuple[str, Size, Size]]:
        """The operand's own pieces, each with its size there."""
        sizes, _, front = self.operands[slot]
        own = [
            (label, sizes[label] if size is None or sizes[label] == 1 else size, stride)
            for label, size, stride in layout
            if label in sizes
        ]
        return sorted(own, key=lambda piece: piece[0] != front) if front else own

    def order(self, slot: int, layout: Layout) -> Order:
        if (slot, layout) not in self._orders:
            sizes = self.operands[slot].sizes
            axes = list(sizes)
            parts = tuple(
                [Factor(axes.index(label), size, stride) for label, size, stride in self._pieces(slot, layout)]
            )
            self._orders[slot, layout] = orders.from_factors(parts, tuple(sizes.values()))
        return self._orders[slot, layout]

    def _runs(self, slot: int, layout: Layout) -> list[tuple[str, int]]:
        """Factors of one axis that are neighbours form one stored axis. Here is each one's label and factor count."""
        sizes, _, front = self.operands[slot]
        runs = [(label, len(list(run))) for label, run in groupby([piece[0] for piece in layout]) if label in sizes]
        return sorted(runs, key=lambda run: run[0] != front) if front else runs

    def axes(self, slot: int, layout: Layout) -> list[tuple[str, Size]]:
        """The label and size of each stored axis."""
        sizes = (size for _, size, _ in self._pieces(slot, layout))
        return [(label, product(islice(sizes, count))) for label, count in self._runs(slot, layout)]

    def labels(self, slot: int, layout: Layout) -> str:
        return "".join([label for label, _ in self._runs(slot, layout)])

    def shape(self, slot: int, layout: Layout) -> Shape:
        if (slot, layout) not in self._shapes:
            shape = tuple(size for _, size in self.axes(slot, layout))
            sizes, rank, _ = self.operands[slot]
            while rank < len(sizes) and len(shape) > rank and shape[0] == 1:  # broadcasting puts these back
                shape = shape[1:]
            self._shapes[slot, layout] = shape
        return self._shapes[slot, layout]

    def layouts(self, slot: int, order: Order, *, every: bool) -> Iterator[Layout]:
        """Layouts that store one operand in this order. Axes that it lacks go near their old place, or everywhere."""
        given = self._given(slot, order)
        if given is None:
            return
        drafts = [given]
        for index, piece in enumerate(self.own_layout):
            if not any(other.label == piece.label for other in given):
                before = self.own_layout[index - 1].label if index else ""
                anywhere = every and piece.label in self._long
                drafts = [
                    [*draft[:at], piece, *draft[at:]] for draft in drafts for at in _places(draft, before, anywhere)
                ]
        for draft in drafts:
            layout = tuple(groupings.arrange(self._grouping, draft, given.__contains__))
            if self.order(slot, layout) == order:
                yield layout

    @property
    def ignores_shape(self) -> bool:
        """Whether the operator does the same to each element, whatever axes it is on."""
        way = self.signature
        return not (way.parameters or way.grouping or way.collapsed or way.whole)

    def loose_slots(self) -> set[int]:
        """The operands whose order leaves open where one of the node's axes goes."""
        return {slot for slot, (sizes, _, _) in self.operands.items() if any(sizes.get(a, 1) == 1 for a in self._long)}

    @property
    def long_axes(self) -> int:
        return len(self._long)

    def _given(self, slot: int, order: Order) -> list[Piece] | None:
        sizes = self.operands[slot].sizes
        labels = list(sizes)
        parts = orders.factors(order, tuple(sizes.values()))
        if parts is None:
            return None
        pieces = [
            Piece(labels[axis], None if size == sizes[labels[axis]] else size, step) for axis, size, step in parts
        ]
        return None if any(piece.size and piece.label in self._whole for piece in pieces) else pieces

    def fit(self, slot: int, layout: Layout, shape: Shape) -> Layout:
        """The same layout with its size-1 axes placed so that an operand has this shape, if that can be done."""
        if self.shape(slot, layout) == shape:
            return layout
        units = [piece for piece in layout if self.operands[slot].sizes.get(piece.label) == 1]
        others = [piece for piece in layout if piece not in units]
        if shape.count(1) != len(units) or len(shape) != len(layout) or len(set(units)) != len(units):
            return layout
        draft = [(units if size == 1 else others).pop(0) for size in shape]
        fitted = tuple(groupings.arrange(self._grouping, draft, lambda piece: True))
        same = all(self.order(other, fitted) == self.order(other, layout) for other in self.operands)
        return fitted if same and self.shape(slot, fitted) == shape else layout


def _places(draft: list[Piece], before: str, anywhere: bool) -> Sequence[int]:
    if anywhere:
        return range(len(draft) + 1)
    return [max((index + 1 for index, piece in enumerate(draft) if piece.label == before), default=0)]
