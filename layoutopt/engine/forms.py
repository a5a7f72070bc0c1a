"""What all laws have in common: the names of the forms that they write, and the limits within which they write."""

from collections.abc import Set
from typing import NamedTuple

from layoutopt.graph.model import Node
from layoutopt.rules.support import Support


class Form(NamedTuple):
    """A way to write a computation. A profile switches it, and the report counts it, under its name."""

    name: str
    description: str
    default: bool = True
    is_required: bool = False
    """Whether it serves a target's limits. It then has no switch."""
    keeps_in_range: bool = False
    """Whether it keeps a chip right on large or small values. It is then worth its cycles."""


class Limits(NamedTuple):
    """What is legal in one model under one target."""

    opset: int
    max_rank: int
    channels_last: frozenset[str]
    last_axis: frozenset[str]
    forbidden: frozenset[str]
    support: Support
    kept: Set[Node] = frozenset()
    """The nodes of the groups that the chip takes only as they stand."""
