"""What a substitution is."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node
from layoutopt.variants.variant import Family, Limits


class Stage(Enum):
    """A stage runs once those before it find nothing more to do."""

    SIMPLIFY = "clears the view for the others"
    EARLY = "before layouts are chosen"
    LATE = "after layouts are chosen, for what is all the same to the solver"


@dataclass(frozen=True, eq=False, kw_only=True)
class Substitution:
    family: Family
    at: tuple[str, ...]
    """The operators at which to look for it, of any domain."""
    find: Callable[[Node, Index, Limits], Any]
    """What `apply` needs to know, or None. It edits nothing, and may raise NotProvenError."""
    apply: Callable[[Any, Editor], None]
    """Its result must not be found again."""
    pins: Callable[[Node, Index, Limits], Iterable[Node]] | None = None
    """Where its result is a group that runtimes fuse: the nodes of such a group, which then keep their layout."""
    introduces: tuple[str, ...] = ()
    stage: Stage = Stage.EARLY
