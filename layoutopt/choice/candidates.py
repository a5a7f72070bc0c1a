"""The ways in which one node can be laid out. Nodes that look alike share one `Space`, and so all of its work."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order, PermuteVector
from layoutopt.algebra.sizes import Shape, Size, product, symbols_of
from layoutopt.choice.kernel_costs import NEGLIGIBLE_BYTES, kernel_time
from layoutopt.rules.contractions import around_the_sum
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import ANY_LAYOUT, NotProvenError, Recipe, Signature
from layoutopt.targets.target import Target

MAX_AXES_FOR_EVERY_ORDER = 4
_CONVS = (Recipe.CONV, Recipe.QUANTISED_CONV)


class Port(NamedTuple):
    """What matters about an operand."""

    shape: Shape | None
    perm: PermuteVector | None
    """From its root to it."""
    is_constant: bool
    quantised_axis: int | None
    element_bytes: int

    @property
    def root_shape(self) -> Shape:
        return orders.permute(self.shape or (), orders.invert(self.perm)) if self.perm else self.shape or ()


class Limits(NamedTuple):
    """The target, as it applies to one model."""

    target: Target
    max_rank: int
    batch: Size | None


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    forms: tuple[Order | None, ...]
    """How each operand's root is stored, by slot. None if the operand is absent, or any layout will do."""
    frame: Frame | None
    layout: Layout
    slowdown: int = 0
    """The time that the kernel loses, as the bytes that could be transposed in that time."""
    disruption: int = 0
    """Breaks ties: 0 for the original, and more the further a candidate strays from it."""


class Space:
    def __init__(
        self, op_type: str, ways: Sequence[Signature], ports: Sequence[Port | None], inputs: int, limits: Limits
    ) -> None:
        self._op_type, self._ports, self._limits = op_type, ports, limits
        shapes = [port and port.shape for port in ports]
        try:
            self._frames = [Frame(way, shapes[:inputs], shapes[inputs:]) for way in ways]
        except NotProvenError:
            self._frames = []
        ignored = [slot for slot, labels in enumerate(ways[0].inputs) if labels == ANY_LAYOUT] if self._frames else []
        forms = tuple(None if not port or slot in ignored else _form(port, LOGICAL) for slot, port in enumerate(ports))
        own = next(iter(self._frames), None)
        self.original = Candidate(forms, own, own.own_layout if own else ())
        self.slots = [slot for slot, port in enumerate(ports) if port and not port.is_constant and slot not in ignored]
        """The operands whose layout has a price."""
        self.loose_slots = own.loose_slots() if own and own.long_axes <= MAX_AXES_FOR_EVERY_ORDER else set()
        self._by_forms = {self._priced_forms(self.original): self.original}
        self._candidates: dict[tuple[Frame, Layout], Candidate | None] = {}
        self._matches: dict[tuple[int, Order, bool], list[Candidate]] = {}

    def _priced_forms(self, candidate: Candidate) -> tuple[Order | None, ...]:
        return tuple(candidate.forms[slot] for slot in self.slots)

    def matching(self, slot: int, form: Order, *, every: bool = False) -> list[Candidate]:
        """Candidates that have one operand's root in this form. With `every`, in all orders of the other axes."""
        key = (slot, form, every)
        if key not in self._matches:
            found = sorted(self._derive(*key), key=lambda c: (c.slowdown, c.disruption))
            unique = (self._by_forms.setdefault(self._priced_forms(candidate), candidate) for candidate in found)
            self._matches[key] = list(dict.fromkeys(unique))
        return self._matches[key]

    def _derive(self, slot: int, form: Order, every: bool) -> list[Candidate]:
        port = self._ports[slot]
        assert port
        order = orders.through(form, port.root_shape, orders.invert(port.perm)) if port.perm else form
        return [
            candidate
            for frame in self._frames
            if order is not None and slot in frame.operands
            for layout in frame.layouts(slot, order, every=every)
            if (candidate := self._candidate(frame, layout))
        ]

    def _candidate(self, frame: Frame, layout: Layout) -> Candidate | None:
        if (frame, layout) not in self._candidates:
            self._candidates[frame, layout] = self._build(frame, layout) if self.allows(frame, layout) else None
        return self._candidates[frame, layout]

    def _build(self, frame: Frame, layout: Layout) -> Candidate | None:
        forms, moves_batch = list(self.original.forms), False
        for slot in frame.operands:
            port, order = self._ports[slot], frame.order(slot, layout)
            assert port and port.shape is not None
            stored = orders.stored_shape(order, port.shape)
            forms[slot] = form = _form(port, order)
            if stored is None or form is None or not _keeps_scales_on_one_axis(port, form):
                return None
            rank = len(stored if frame.signature.shapes else frame.labels(slot, layout))
            if rank > max(self._limits.max_rank, len(port.shape), len(frame.operands[slot].sizes)):
                return None
            moves_batch |= not port.is_constant and self._moves_batch(port.shape, order)
        if moves_batch and not self._limits.target.move_batch_axis:
            return None
        lost = self._slowdown(frame, layout) if self._limits.target.kernel_costs else 0
        return Candidate(tuple(forms), frame, layout, lost, self._disruption(frame, layout) + 2 * moves_batch)

    def allows(self, frame: Frame, layout: Layout) -> bool:
        target, way = self._limits.target, frame.signature
        labels = "".join(piece.label for piece in layout)
        if self._op_type in target.last_axis and not set(labels.rstrip(way.works_on)).isdisjoint(way.works_on):
            return False
        if way.recipe in (None, Recipe.RESHAPE):
            return True
        if way.recipe is Recipe.SPELLED_OUT_NORM and self._op_type in target.last_axis:
            return False
        if way.recipe in (*_CONVS, Recipe.WEIGHT_FIRST) and product(_after_the_sum(frame, layout)) == 1:
            return False
        if way.recipe in _CONVS and not self._allows_conv(frame, layout):
            return False
        return target.forbidden.isdisjoint({*way.recipe.operators} - {self._op_type})

    def _allows_conv(self, frame: Frame, layout: Layout) -> bool:
        target = self._limits.target
        if frame.signature.recipe is Recipe.QUANTISED_CONV and target.kernel_costs:
            return False  # onnxruntime would put Transposes of its own around it
        # Unlike a MatMul, a Conv fails on an empty image.
        is_never_empty = all(
            symbol.is_positive for size in _after_the_sum(frame, layout) for symbol in symbols_of(size)
        )
        return is_never_empty and "Conv" not in target.channels_last and self._limits.max_rank >= 3

    def _moves_batch(self, shape: Shape, order: Order) -> bool:
        if not shape or shape[0] != self._limits.batch:
            return False
        return (orders.factors(order, shape) or [None])[0] != (0, shape[0], 1)

    def _slowdown(self, frame: Frame, layout: Layout) -> int:
        own = self._frames[0]
        # Among quantised operators onnxruntime picks layouts itself, so ours count only at the integers' size.
        data = [port for slot in frame.operands if slot < frame.first_output and (port := self._ports[slot])]
        width = max((port.element_bytes for port in data), default=0)
        return max(0, round(width * (kernel_time(frame, layout) - kernel_time(own, own.own_layout))) - NEGLIGIBLE_BYTES)

    def _disruption(self, frame: Frame, layout: Layout) -> int:
        recipe = frame.signature.recipe
        if recipe in (None, Recipe.RESHAPE) or (recipe, self._op_type) == (Recipe.GEMM, "Gemm"):
            return 1
        # A Conv suits an image, and a MatMul a sequence: neither then needs a Reshape.
        is_image = recipe in (Recipe.CONV, Recipe.WEIGHT_FIRST) and len(_after_the_sum(frame, layout)) > 1
        return 2 if (recipe is Recipe.CONV) == is_image and recipe is not Recipe.GEMM else 3


def _after_the_sum(frame: Frame, layout: Layout) -> Shape:
    """The sizes that follow the contracted axis in a product's data."""
    return around_the_sum(frame, layout)[2]


def _form(port: Port, order: Order) -> Order | None:
    return orders.through(order, port.shape, port.perm) if port.perm and port.shape else order


def _keeps_scales_on_one_axis(port: Port, form: Order) -> bool:
    if port.quantised_axis is None:
        return True
    places = [
        i for i, part in enumerate(orders.factors(form, port.root_shape) or ()) if part.axis == port.quantised_axis
    ]
    return not places or places[-1] - places[0] == len(places) - 1
