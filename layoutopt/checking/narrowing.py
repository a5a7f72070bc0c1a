"""The one search of this folder: for the few sites, roundings or nodes that are at fault."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from layoutopt.search.effort import Effort

Suspect = TypeVar("Suspect", bound=Hashable)


def fewest(suspects: Sequence[Suspect], suffice: Callable[[list[Suspect]], bool], effort: Effort) -> list[Suspect]:
    """Some of them that suffice, and of which none can be spared. All together must suffice, and none must not.

    It takes the fewest trials if the likeliest come first. When time runs out, it gives the fewest so far.
    """
    kept, size = list(suspects), 1
    while size < len(kept) and effort.left > 0:
        kept, size = kept[:size] if suffice(kept[:size]) else kept, 4 * size
    parts = [kept]
    while parts and effort.left > 0:
        part = parts.pop()
        spared = set(part)
        if (rest := [suspect for suspect in kept if suspect not in spared]) and suffice(rest):
            kept = rest
        elif half := len(part) // 2:
            parts += [part[:half], part[half:]]
    return kept
