"""Tensor names that say how the tensor is stored.

A tensor keeps its name only while it holds exactly what the original held. Otherwise the name gets a mark, so that a
person, or the verifier, can line the two models up without any other record:

    relu__pv0312          relu.transpose(0, 3, 1, 2), perhaps reshaped
    flat__pv10of6x56      flat.reshape(6, 56).transpose(1, 0), perhaps reshaped
    tokens__pv            the same elements, in an order that the name cannot spell
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MARKED = re.compile(r"(.*)__pv(\d*)(?:of(\d+(?:x\d+)*))?(?:_\d+)?", re.DOTALL)


class Mark(NamedTuple):
    original: str
    permute_vector: tuple[int, ...] | None
    factors: tuple[int, ...] | None


def marked(name: str, permute_vector: Sequence[int] = (), factors: Sequence[int] = ()) -> str:
    if len(permute_vector) > 10:  # one digit per axis
        return f"{name}__pv"
    shape = "of" + "x".join(map(str, factors)) if factors else ""
    return f"{name}__pv{''.join(map(str, permute_vector))}{shape}"


def read_mark(name: str) -> Mark | None:
    """The last mark on a name. `original` carries marks of its own if the tensor was laid out more than once."""
    match = _MARKED.fullmatch(name)
    if not match:
        return None
    original, digits, shape = match.groups()
    return Mark(original, tuple(map(int, digits)) or None, tuple(map(int, shape.split("x"))) if shape else None)
