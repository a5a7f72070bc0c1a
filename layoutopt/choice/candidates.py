"""A way to lay out one node, and what it is told about the node's operands."""

from dataclasses import dataclass
from typing import NamedTuple

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Order, PermuteVector
from layoutopt.algebra.sizes import Shape
from layoutopt.engine.layout_law import LayoutLaw
from layoutopt.rules.frames import Frame, Layout


class Port(NamedTuple):
    """What matters about an operand."""

    shape: Shape | None
    perm: PermuteVector | None
    """From its root to it."""
    is_constant: bool
    quantised_axis: int | None
    element_bytes: int
    is_shared: bool = False
    """Whether it is a large weight that another node reads too, as it is stored. Any other storage is a second copy."""

    @property
    def root_shape(self) -> Shape:
        return orders.permute(self.shape or (), orders.invert(self.perm)) if self.perm else self.shape or ()

    def storage(self, order: Order) -> Order | None:
        """How the root is stored when the operand is stored in this order."""
        return orders.through(order, self.shape, self.perm) if self.perm and self.shape else order


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """Costs are in the bytes that could be transposed in the same time."""

    storages: tuple[Order | None, ...]
    """How each operand's root is stored, by slot. None if the operand is absent, or any layout will do."""
    frame: Frame | None
    layout: Layout
    law: LayoutLaw | None = None
    slowdown: int = 0
    """What the kernel loses in this layout."""
    price: int = 0
    """What the law costs more than the node as it is, or below 0, less."""
    disruption: int = 0
    """Breaks ties: 0 for the original, and more the further a candidate strays from it."""
