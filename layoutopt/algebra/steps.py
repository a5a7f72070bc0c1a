"""Takes a Transpose of high rank in several steps of lower rank."""

from collections.abc import Iterator
from itertools import combinations, pairwise, permutations

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Move, PermuteVector
from layoutopt.algebra.sizes import Shape, product

_MOST_BLOCKS = 4


def steps_within(shape: Shape, perm: PermuteVector, max_rank: int) -> list[Move] | None:
    """Each step joins as many axes as it can that are to be neighbours. Below rank 3, that may not get there."""
    steps: list[Move] = []
    while len((move := _merged(shape, perm)).perm) > max_rank:
        shape, perm = move
        best = min(_block_moves(len(shape), max_rank), key=lambda step: _breaks(_after(step, perm)), default=None)
        if best is None or _breaks(_after(best, perm)) >= _breaks(perm):
            return None
        steps.append(_merged(shape, best))
        shape, perm = orders.permute(shape, best), _after(best, perm)
    return [*steps, move] if len(move.perm) > 1 else steps


def _merged(shape: Shape, perm: PermuteVector) -> Move:
    order = orders.from_vector(perm, shape)
    return (order and orders.move(LOGICAL, order)) or (Move(shape, perm) if order else Move((product(shape),), (0,)))


def _block_moves(rank: int, max_rank: int) -> Iterator[PermuteVector]:
    for cuts in combinations(range(1, rank), min(max_rank, _MOST_BLOCKS) - 1):
        for blocks in permutations(pairwise([0, *cuts, rank])):
            yield tuple(axis for block in blocks for axis in range(*block))


def _after(step: PermuteVector, perm: PermuteVector) -> PermuteVector:
    """What is left of `perm` to do."""
    return orders.compose(orders.invert(step), perm)


def _breaks(perm: PermuteVector) -> int:
    return sum(b != a + 1 for a, b in pairwise(perm))
