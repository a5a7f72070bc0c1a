"""What a pattern is, and how its matches become composite nodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.index import Index
from layoutopt.graph.matching import Match, Template, matches
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import NotProvenError
from layoutopt.variants.variant import Variant

DOMAIN = "layoutopt.pattern"
"""Of composite nodes. It never reaches a file."""

Reading: TypeAlias = tuple[Sequence[Value | None], dict[str, Any]]
"""A composite's inputs and attributes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Pattern:
    name: str
    ends_in: tuple[str, ...]
    """The operators that may make its result."""
    template: Template
    read: Callable[[Match], Reading | None]
    """None if the match is not the thing after all."""
    variants: tuple[Variant, ...]
    """The ways to write it besides "as it was"."""


def find_composites(index: Index, patterns: Iterable[Pattern]) -> list[Node]:
    """Of two groups that overlap, the larger wins. A group whose inner values have other readers is passed over."""
    found = [c for p in patterns for node in index.nodes(p.ends_in) if (c := _composite(p, node, index))]
    chosen: list[Node] = []
    taken: set[Node] = set()
    for composite in sorted(found, key=lambda composite: -len(composite.members)):
        if taken.isdisjoint(composite.members):
            chosen.append(composite)
            taken.update(composite.members)
    return chosen


def _composite(pattern: Pattern, last: Node, index: Index) -> Node | None:
    for match in matches(pattern.template, last.result) if any(last.outputs[:1]) else ():
        try:
            reading = pattern.read(match)
        except NotProvenError:
            continue
        if reading and index.is_closed(match.nodes, [last.result]):
            inputs, attributes = list(reading[0]), NO_ATTRIBUTES.replace(**reading[1])
            read = dict.fromkeys(v for node in match.nodes for v in node.inputs if v and v.producer not in match.nodes)
            inputs += [value for value in read if value not in inputs]
            outputs = last.outputs[:1]
            return Node(
                pattern.name, inputs, last.scope, attributes, DOMAIN, last.name, outputs, (), last.proto, match.nodes
            )
    return None
