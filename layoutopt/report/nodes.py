"""What a runtime makes of single nodes, in terms of the user's own model."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from layoutopt.algebra.sizes import sample
from layoutopt.graph.model import Node
from layoutopt.graph.origins import main_origin
from layoutopt.report.origins import Origin, origin_of

_SPLIT = "no flag fixes those; `layoutopt split` cuts the model there, so that the NPU takes the rest"


@dataclass(frozen=True)
class Place:
    """A node, with the shape of its first result."""

    name: str
    op_type: str
    shape: tuple[int, ...] | None
    source: Origin | None

    @property
    def users_name(self) -> str:
        """Its module, if the exporter recorded one: the node's own name is then one that the exporter made up."""
        return (self.source and self.source.module) or self.name

    def __str__(self) -> str:
        line = self.source and self.source.line_of_code
        inside = " in" if self.source and self.source.module else ""
        return f"{self.op_type}{inside} `{self.users_name}`" + (f" ({line})" if line else "")

    def with_its_shape(self) -> str:
        return f"{self}, which makes {list(self.shape)}" if self.shape else str(self)


@dataclass(frozen=True)
class NodeCost(Place):
    cost: float
    share: float
    forms: tuple[str, ...] = ()
    """The forms that rewrote it."""
    is_added: bool = False
    """Whether the runtime made it up, as it does Transposes."""
    floor: float = 0
    """The least that any spelling of it could cost, if the chip tells."""

    @property
    def excess(self) -> float:
        return max(self.cost - self.floor, 0)


@dataclass(frozen=True)
class Refusal(Place):
    """A node that stays on the CPU."""

    reason: str
    advice: str

    @property
    def needs_a_split(self) -> bool:
        return self.advice == _SPLIT


Row = TypeVar("Row", bound=Place)


def place_of(node: Node) -> Place:
    result = next(filter(None, node.outputs), None)
    shape = None if result is None or result.shape is None else tuple(map(sample, result.shape))
    own = main_origin(node)
    name = (own.name or next(filter(None, own.output), "")) if own else node.name or (result.name if result else "")
    return Place(name, own.op_type if own else node.op_type, shape, origin_of(node))


def sized_by_data(node: Node, start: Node) -> Refusal:
    reason = f"its sizes depend on data, from {place_of(start)} on"
    return Refusal(**vars(place_of(node)), reason=reason, advice=_SPLIT)


def grouped(rows: Iterable[Row], key: Callable[[Row], Hashable]) -> list[list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return list(groups.values())


def by_kind(refused: Iterable[Refusal]) -> list[list[Refusal]]:
    """Those of one operator and reason, and those behind one size from data. The largest group comes first."""
    groups = grouped(refused, lambda node: (node.advice == _SPLIT or node.op_type, node.reason))
    return sorted(groups, key=len, reverse=True)
