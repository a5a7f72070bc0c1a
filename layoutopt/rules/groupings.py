"""Groupings, such as `[(ab)(cd)]`, that say in which orders an operator can take its axes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple, Protocol, TypeVar


class Labelled(Protocol):
    @property
    def label(self) -> str: ...


Item = TypeVar("Item", bound=Labelled)


class Group(NamedTuple):
    """Its members stay next to each other."""

    members: tuple[Group | str, ...]
    in_order: bool

    def labels(self) -> str:
        return "".join(member if isinstance(member, str) else member.labels() for member in self.members)


@cache
def parse(grouping: str) -> Group:
    return _group(iter(grouping[1:]), in_order=grouping[0] == "[")


def _group(characters: Iterator[str], *, in_order: bool) -> Group:
    members: list[Group | str] = []
    for character in characters:
        if character in ")]":
            break
        members.append(_group(characters, in_order=character == "[") if character in "([" else character)
    return Group(tuple(members), in_order)


def arrange(group: Group, items: Sequence[Item], insists: Callable[[Item], bool]) -> list[Item]:
    """The items in the allowed order that is closest to theirs. A group goes where a member that insists is."""
    blocks: list[list[Item]] = []
    for member in group.members:
        if isinstance(member, str):
            blocks += [[item] for item in items if item.label == member]
        elif block := arrange(member, items, insists):
            blocks.append(block)
    if not group.in_order:
        blocks.sort(key=lambda block: min(map(items.index, list(filter(insists, block)) or block)))
    return [item for block in blocks for item in block]
