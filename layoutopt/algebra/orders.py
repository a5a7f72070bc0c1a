"""How a tensor is stored. This module owns the convention, and nothing else does its arithmetic.

A permute vector `pv` says `stored = logical.transpose(pv)`. An `Order` is the same idea for factors of axes: it cuts
the tensor's row-major index into digits, and lists them from the outermost in memory to the innermost. Each digit is
`(size, stride)`, with the stride that it has in the logical tensor. A [2, 3, 4] tensor stored by (2, 0, 1) is

    ((4, 1), (6, 4))

Digits that stay neighbours are merged, and size-1 axes have no digit. So two orders are equal exactly when they put
the same bytes in memory, and a Reshape does not change the order at all. The logical order itself is `()`.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

from layoutopt.algebra.sizes import Shape, Size, magnitude, product, quotient

PermuteVector: TypeAlias = tuple[int, ...]
Order: TypeAlias = tuple[tuple[Size, Size], ...]
LOGICAL: Order = ()

_memoised = lru_cache(maxsize=1 << 14)


class Factor(NamedTuple):
    """An axis, or a part of one: `size` steps of `stride` along it."""

    axis: int
    size: Size
    stride: Size


class Move(NamedTuple):
    """`x.reshape(shape).transpose(perm)`."""

    shape: Shape
    perm: PermuteVector


def identity(rank: int) -> PermuteVector:
    return tuple(range(rank))


def invert(vector: Sequence[int]) -> PermuteVector:
    return tuple(sorted(range(len(vector)), key=vector.__getitem__))


def compose(first: Sequence[int], second: Sequence[int]) -> PermuteVector:
    """The one Transpose that does `first` and then `second`."""
    return tuple(first[axis] for axis in second)


def permute(shape: Sequence[Size], vector: Sequence[int]) -> Shape:
    return tuple(shape[axis] for axis in vector)


def channels_last(rank: int) -> PermuteVector:
    return (0, *range(2, rank), 1)


@_memoised
def _strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@_memoised
def from_factors(factors: tuple[Factor, ...], shape: Shape) -> Order:
    strides = _strides(shape)
    digits: list[tuple[Size, Size]] = []
    for axis, size, step in factors:
        if size == 1:
            continue
        stride = step * strides[axis]
        if digits and digits[-1][1] == size * stride:
            size = digits.pop()[0] * size
        digits.append((size, stride))
    return tuple(digits) if len(digits) > 1 else LOGICAL


@_memoised
def from_vector(vector: PermuteVector, shape: Shape) -> Order:
    return from_factors(tuple(Factor(axis, shape[axis], 1) for axis in vector), shape)


@_memoised
def factors(order: Order, shape: Shape) -> tuple[Factor, ...] | None:
    """The order in terms of the axes of `shape`, or None if a digit straddles two axes unevenly."""
    if order == LOGICAL:
        return tuple(Factor(axis, size, 1) for axis, size in enumerate(shape) if size != 1)
    strides = _strides(shape)
    if product(size for size, _ in order) != product(shape):
        return None
    refined = _refine(order, _cuts([*strides, product(shape), *(stride for _, stride in order)]))
    if refined is None:
        return None
    return tuple(
        next(Factor(axis, size, step) for axis, unit in enumerate(strides) if (step := quotient(stride, unit)))
        for size, stride in refined
    )


def _cuts(strides: Iterable[Size]) -> list[Size]:
    return sorted(dict.fromkeys([1, *strides]), key=magnitude)


def _refine(order: Order, cuts: list[Size]) -> list[tuple[Size, Size]] | None:
    """The digits, cut at each of these strides. That takes each stride to divide the next."""
    sizes = [size for low, high in pairwise(cuts) if (size := quotient(high, low))]
    if len(sizes) != len(cuts) - 1:
        return None
    # The digits tile the index, so each one ends where the next larger one starts.
    place = {cut: index for index, cut in enumerate(cuts)}
    starts = [place[stride] for _, stride in order] or [0]
    ends = dict(pairwise([*sorted(starts), len(sizes)]))
    spans = [(start, ends[start]) for start in starts]
    return [(sizes[index], cuts[index]) for low, high in spans for index in reversed(range(low, high))]


@_memoised
def through(order: Order, shape: Shape, perm: PermuteVector) -> Order | None:
    """Given how `x.transpose(perm)` of this shape is stored, how `x` is stored in those same bytes."""
    parts = factors(order, shape)
    if parts is None:
        return None
    return from_factors(
        tuple(Factor(perm[axis], size, step) for axis, size, step in parts), permute(shape, invert(perm))
    )


@_memoised
def to_vector(order: Order, shape: Shape) -> PermuteVector | None:
    """A permute vector for the order, unless it splits an axis. Size-1 axes stay where they are."""
    parts = factors(order, shape)
    if parts is None or any(part.size != shape[part.axis] for part in parts):
        return None
    moved = iter(parts)
    return tuple(axis if size == 1 else next(moved).axis for axis, size in enumerate(shape))


@_memoised
def move(source: Order, goal: Order) -> Move | None:
    """The Transpose of lowest rank from one order to another, or None if one Transpose cannot do it."""
    cuts = _cuts([product(size for size, _ in source or goal), *(stride for _, stride in source + goal)])
    before, after = _refine(source, cuts), _refine(goal, cuts)
    if before is None or after is None:
        return None
    blocks: list[list[int]] = []  # digits that are neighbours on both sides travel as one axis
    for index in map(before.index, after):
        if blocks and blocks[-1][-1] == index - 1:
            blocks[-1].append(index)
        else:
            blocks.append([index])
    stored = sorted(blocks)
    shape = tuple(product(before[index][0] for index in block) for block in stored)
    return Move(shape, tuple(map(stored.index, blocks)))


@_memoised
def perm_between(source: Order, shape: Shape, goal: Order) -> PermuteVector | None:
    """The perm that takes a tensor, as it is stored in `shape`, to another order without a Reshape first."""
    needed = move(source, goal)
    return to_vector(from_vector(needed.perm, needed.shape), shape) if needed else None


def place_units(perm: PermuteVector, shape: Shape, goal: Shape) -> PermuteVector | None:
    """A perm that moves the same data as `perm` and yields exactly `goal`, by moving size-1 axes too."""
    units = [axis for axis in identity(len(shape)) if shape[axis] == 1]
    others = [axis for axis in perm if shape[axis] != 1]
    if len(goal) != len(shape) or [shape[axis] for axis in others] != [size for size in goal if size != 1]:
        return None
    return tuple((units if size == 1 else others).pop(0) for size in goal)


@_memoised
def stored_shape(order: Order, shape: Shape) -> Shape | None:
    """The natural shape for a tensor in this order: an axis for each run of factors that share a logical axis."""
    if (vector := to_vector(order, shape)) is not None:
        return permute(shape, vector)
    parts = factors(order, shape)
    if parts is None:
        return None
    runs = tuple(product(part.size for part in run) for _, run in groupby(parts, lambda part: part.axis))
    return (1, *runs) if shape[0] == 1 and len(runs) < len(shape) else runs


def route(start: Shape, source: Order, goal: Order, end: Shape | None, max_rank: int) -> Move:
    """The Transpose from one order and shape to another, chosen for the fewest Reshapes around it."""
    if perm := perm_between(source, start, goal):
        perm = place_units(perm, start, end or ()) or perm
        if len(start) <= max_rank or permute(start, perm) == end:
            return Move(start, perm)
    if end and len(end) <= max_rank and (back := perm_between(goal, end, source)):
        return Move(permute(end, back), invert(back))
    lowest = move(source, goal)
    assert lowest
    if start[:1] == (1,) and len(lowest.shape) < max_rank:
        return Move((1, *lowest.shape), (0, *(axis + 1 for axis in lowest.perm)))
    return lowest
