"""All candidates of one node. Nodes that look alike share one `Space`, and so all of its work."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple, TypeAlias

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order, PermuteVector
from layoutopt.algebra.sizes import Shape, Size, product, sample
from layoutopt.choice import legality
from layoutopt.choice.candidates import Candidate, Port
from layoutopt.choice.prices import Charge
from layoutopt.choice.repertoire import Way
from layoutopt.engine.forms import Limits
from layoutopt.engine.layout_law import LayoutLaw
from layoutopt.rules.frames import Frame, Layout, Piece
from layoutopt.rules.signature import ANY_LAYOUT, NotProvenError
from layoutopt.targets.target import Target

MAX_AXES_FOR_EVERY_ORDER = 4
Charging: TypeAlias = Callable[[Frame | None, Frame, Layout, LayoutLaw | None], Charge | None]


class Likeness(NamedTuple):
    """All that a node's candidates depend on."""

    op_type: str
    ways: tuple[Way, ...]
    ports: tuple[Port | None, ...]
    inputs: int
    members: tuple[tuple[str, Shape | None], ...]
    """Their operators and results, as a composite's laws do without the Transposes among them."""
    makers: tuple[str, ...]
    """The operators behind its operands, if the prices depend on those."""


class Space:
    def __init__(self, node: Likeness, charge: Charging, target: Target, limits: Limits, batch: Size | None) -> None:
        self._node, self._charge, self._target, self._limits, self._batch = node, charge, target, limits, batch
        shapes = [port and port.shape for port in node.ports]
        self._laws: dict[Frame, LayoutLaw | None] = {}
        for law, signatures in node.ways:
            with suppress(NotProvenError):
                frames = [Frame(signature, shapes[: node.inputs], shapes[node.inputs :]) for signature in signatures]
                self._laws |= dict.fromkeys(frames, law)
        own = next((frame for frame, law in self._laws.items() if law is None), None)
        ignored = [slot for slot, labels in enumerate(own.signature.inputs) if labels == ANY_LAYOUT] if own else []
        ports = {slot: port for slot, port in enumerate(node.ports) if port and slot not in ignored}
        storages = tuple(ports[slot].storage(LOGICAL) if slot in ports else None for slot in range(len(node.ports)))
        self.original = Candidate(storages, own, own.own_layout if own else ())
        self.slots = [slot for slot, port in ports.items() if not port.is_constant]
        """The operands whose layout has a price."""
        self.loose_slots = own.loose_slots() if own and own.long_axes <= MAX_AXES_FOR_EVERY_ORDER else set()
        self.is_rigid = own is not None and len(self._laws) == 1 and not own.loose_slots()
        """Whether the storage of any one operand decides all."""
        self._rivals = {self._priced_storages(self.original): [self.original]}
        self._candidates: dict[tuple[Frame, Layout], Candidate | None] = {}
        self._matches: dict[tuple[int, Order, bool], list[Candidate]] = {}

    def matching(self, slot: int, storage: Order, *, every: bool = False) -> list[Candidate]:
        """Candidates that have one operand's root in this storage. With `every`, in all orders of the other axes."""
        key = (slot, storage, every)
        if key not in self._matches:
            self._matches[key] = self._undominated(self._derive(*key))
        return self._matches[key]

    @cached_property
    def bargains(self) -> list[Candidate]:
        """Those that cost less than the node as it is, and so are worth a try where no Transpose arrives."""
        found = [self._candidate(frame, frame.own_layout) for frame in self._laws]
        found += [c for slot in self.slots for c in self._derive(slot, self.original.storages[slot] or LOGICAL, False)]
        return self._undominated([candidate for candidate in found if candidate and candidate.price < 0])

    def transposed(self, slot: int, vector: PermuteVector) -> Candidate | None:
        """The same operator with one operand's axes, those of size 1 too, in this order."""
        frame = self.original.frame
        labels = list(frame.operands[slot].sizes) if frame and slot in frame.operands else []
        if not (frame and len(labels) == len(vector) == len(frame.own_layout)):
            return None
        return self._candidate(frame, tuple(Piece(labels[axis]) for axis in vector))

    def allows(self, frame: Frame, layout: Layout) -> bool:
        if not legality.is_safe(self._node.op_type, frame, layout, self.original.frame, self._target):
            return False
        law = self._laws[frame]
        return law is None or law.allowed(frame, layout, self._limits)

    def _priced_storages(self, candidate: Candidate) -> tuple[Order | None, ...]:
        return tuple(candidate.storages[slot] for slot in self.slots)

    def _undominated(self, found: list[Candidate]) -> list[Candidate]:
        """Each gives way to an earlier one that has the same layouts and costs no more."""
        kept = []
        for new in sorted(found, key=lambda c: (c.slowdown + c.price, c.disruption)):
            rivals = self._rivals.setdefault(self._priced_storages(new), [])
            best = next((old for old in rivals if old.price <= new.price and old.slowdown <= new.slowdown), new)
            rivals += [] if best in rivals else [best]
            kept.append(best)
        return list(dict.fromkeys(kept))

    def _derive(self, slot: int, storage: Order, every: bool) -> list[Candidate]:
        port = self._node.ports[slot]
        assert port
        order = orders.through(storage, port.root_shape, orders.invert(port.perm)) if port.perm else storage
        return [
            candidate
            for frame in self._laws
            if order is not None and slot in frame.operands
            for layout in frame.layouts(slot, order, every=every)
            if (candidate := self._candidate(frame, layout))
        ]

    def _candidate(self, frame: Frame, layout: Layout) -> Candidate | None:
        if (frame, layout) not in self._candidates:
            self._candidates[frame, layout] = self._build(frame, layout) if self.allows(frame, layout) else None
        return self._candidates[frame, layout]

    def _build(self, frame: Frame, layout: Layout) -> Candidate | None:
        ports, law = self._node.ports, self._laws[frame]
        op_types = law.introduces if law else (self._node.op_type,)
        max_rank = min([self._limits.max_rank, *map(self._limits.support.rank_limit, op_types)])
        changed = legality.operand_storages(frame, layout, ports, max_rank)
        data = {slot: port.shape for slot in frame.operands if (port := ports[slot]) and not port.is_constant}
        moves_batch = any(legality.moves_batch(data[s], frame.order(s, layout), self._batch) for s in data)
        if changed is None or (moves_batch and not self._target.move_batch_axis):
            return None
        if not (charge := self._charge(self.original.frame, frame, layout, law)):
            return None
        storages = tuple(changed.get(slot, storage) for slot, storage in enumerate(self.original.storages))
        disruption = (law.disruption(frame, layout) if law else 1) + 2 * moves_batch
        price = charge.price + self._copies(storages) - self._copies(self.original.storages)
        return Candidate(storages, frame, layout, law, charge.slowdown, price, disruption)

    def _copies(self, storages: tuple[Order | None, ...]) -> int:
        """A second copy of a weight costs no time, so it weighs less than transposing it in each run would."""
        copied = [
            port
            for port, storage in zip(self._node.ports, storages, strict=True)
            if storage and port and port.is_shared
        ]
        return sum(sample(product(port.shape or ())) * port.element_bytes for port in copied) // 2
