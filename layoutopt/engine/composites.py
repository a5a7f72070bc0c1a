"""Groups of nodes that the solver sees as one composite node, which has laws like any other."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

from layoutopt.engine.forms import Form
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node
from layoutopt.graph.origins import origins_of
from layoutopt.rules.signature import NotProvenError

DOMAIN = "layoutopt.group"
"""Of composite nodes. It never reaches a file."""

Reading: TypeAlias = tuple[tuple[Node, ...], dict[str, Any]]
"""A composite's members in running order, and its attributes. Its inputs are what the members read, in that order."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite:
    name: str
    form: Form
    """The group is looked for only where this is switched on."""
    ends_in: tuple[str, ...]
    read: Callable[[Node], Reading | None]
    """Gets a node that may be the last member."""

    @property
    def operator(self) -> str:
        """What its laws are `of`."""
        return f"{DOMAIN}.{self.name}"


def find_composites(index: Index, groups: Iterable[Composite]) -> list[Node]:
    """Of two that overlap, the larger wins. One whose inner values have other readers is passed over."""
    found = []
    for group in groups:
        for last in index.nodes(group.ends_in):
            with suppress(NotProvenError):
                reading = group.read(last) if not last.domain and any(last.outputs[:1]) else None
                if reading and index.is_closed(reading[0], [last.result]):
                    found.append(_composite(group, *reading))
    chosen: list[Node] = []
    taken: set[Node] = set()
    for composite in sorted(found, key=lambda composite: -len(composite.members)):
        if taken.isdisjoint(composite.members):
            chosen.append(composite)
            taken.update(composite.members)
    return chosen


def _composite(group: Composite, members: tuple[Node, ...], attributes: dict[str, Any]) -> Node:
    last = members[-1]
    read = dict.fromkeys(value for node in members for value in node.inputs if value and value.producer not in members)
    composite = Node(group.name, list(read), last.scope, NO_ATTRIBUTES.replace(**attributes), DOMAIN, last.name)
    composite.outputs, composite.proto, composite.members = last.outputs[:1], last.proto, members
    composite.origins = origins_of(members[::-1])
    return composite
