"""What a runtime makes of single nodes, in terms of the user's own model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from layoutopt.algebra.sizes import sample
from layoutopt.graph.model import Node
from layoutopt.report.origins import Origin, origin_of


@dataclass(frozen=True)
class Place:
    """A node, with the shape of its first result."""

    name: str
    op_type: str
    shape: tuple[int, ...] | None
    source: Origin | None

    def __str__(self) -> str:
        return f"{self.op_type} `{self.name}`" + (f" from {self.source}" if self.source else "")


@dataclass(frozen=True)
class NodeCost(Place):
    cost: float
    share: float
    forms: tuple[str, ...] = ()
    """The forms that rewrote it."""
    is_added: bool = False
    """Whether the runtime made it up, as it does Transposes."""


@dataclass(frozen=True)
class Refusal(Place):
    """A node that stays on the CPU."""

    reason: str
    advice: str


Row = TypeVar("Row", bound=Place)


def place_of(node: Node) -> Place:
    result = next(filter(None, node.outputs), None)
    shape = None if result is None or result.shape is None else tuple(map(sample, result.shape))
    own = node.origins[0] if node.origins else None
    name = (own.name or next(filter(None, own.output), "")) if own else node.name or (result.name if result else "")
    return Place(name, own.op_type if own else node.op_type, shape, origin_of(node))


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def by_kind(refused: Iterable[Refusal]) -> list[list[Refusal]]:
    """Those of one operator and reason, the largest group first."""
    return sorted(grouped(refused, lambda node: (node.op_type, node.reason)), key=len, reverse=True)
