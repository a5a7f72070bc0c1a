"""Takes a Transpose of high rank in several steps of lower rank."""

from collections.abc import Iterator
from itertools import combinations, pairwise, permutations

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Move, PermuteVector
from layoutopt.algebra.sizes import Shape, sample

_MOST_BLOCKS = 4


def steps_within(shape: Shape, perm: PermuteVector, max_rank: int) -> list[Move] | None:
    """Each step joins as many axes as it can that are to be neighbours. Below rank 3, that may not get there."""
    steps: list[Move] = []
    while len((move := merged(shape, perm, max_rank)).perm) > max_rank:
        shape, perm = move
        best = min(_block_moves(len(shape), max_rank), key=lambda step: _breaks(_after(step, perm)), default=None)
        if best is None or _breaks(_after(best, perm)) >= _breaks(perm):
            return None
        steps.append(merged(shape, best, max_rank))
        shape, perm = orders.permute(shape, best), _after(best, perm)
    return [*steps, move]


def merged(shape: Shape, perm: PermuteVector, max_rank: int) -> Move:
    """Merges neighbours that stay so, the shortest first. It stops at `max_rank`, as an NPU is slow on long axes."""
    while len(shape) > max_rank:
        options = [(sample(shape[a] * shape[b]), b) for a, b in pairwise(perm) if b == a + 1]
        options += [(0, axis) for axis in perm if axis and shape[axis] == 1]
        if not options and shape[0] != 1:
            break
        _, gone = min(options, default=(0, 0))
        shape = (*shape[: gone - 1], shape[gone - 1] * shape[gone], *shape[gone + 1 :]) if gone else shape[1:]
        perm = tuple(axis - (axis > gone) for axis in perm if axis != gone)
    return Move(shape, perm)


def _block_moves(rank: int, max_rank: int) -> Iterator[PermuteVector]:
    for cuts in combinations(range(1, rank), min(max_rank, _MOST_BLOCKS) - 1):
        for blocks in permutations(pairwise([0, *cuts, rank])):
            yield tuple(axis for block in blocks for axis in range(*block))


def _after(step: PermuteVector, perm: PermuteVector) -> PermuteVector:
    """What is left of `perm` to do."""
    return orders.compose(orders.invert(step), perm)


def _breaks(perm: PermuteVector) -> int:
    return sum(b != a + 1 for a, b in pairwise(perm))
