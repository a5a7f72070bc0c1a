"""Facts that a law needs. One that is lacking ends the law, and the site stays as it is."""

from typing import TypeVar

from layoutopt.algebra.sizes import Shape, Size, fixed
from layoutopt.engine.extents import Worst, extent_of
from layoutopt.graph.model import Value
from layoutopt.rules.signature import NotProvenError

Thing = TypeVar("Thing")


def require(*conditions: object) -> None:
    if not all(conditions):
        raise NotProvenError


def proven(thing: Thing | None) -> Thing:
    if thing is None:
        raise NotProvenError
    return thing


def is_finite(value: Value) -> bool:
    """Given finite inputs. A form that multiplies by zeros needs this, or it would spread an infinity as NaNs."""
    return extent_of(value).worst <= Worst.HUGE


def known_shape(value: Value) -> Shape:
    return proven(value.shape)


def fixed_shape(value: Value, start: int = 0) -> tuple[int, ...]:
    """From axis `start` on."""
    return proven(fixed(known_shape(value)[start:]))


def rank(value: Value) -> int:
    return len(known_shape(value))


def length(value: Value, axis: int) -> int:
    return proven(fixed([known_shape(value)[axis]]))[0]


def resized(shape: Shape, axis: int, size: Size) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def scalar_of(value: Value | None) -> float | None:
    """The number in a constant that holds just one."""
    if value is None or not value.is_constant or any(size != 1 for size in value.shape or ()):
        return None
    number = value.array().item()
    return None if isinstance(number, str | bytes) else float(number)
