"""How the chip holds a tensor, and what it takes to bring one from its maker to a reader.

A tensor is either flat, in vectors along its last axis, or in tiles of its last three axes. Images are channels-last,
whatever the model says, as the provider puts Transposes around their operators and cancels those that meet.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Shape, sample
from layoutopt.domains.channels_last import SPATIAL_OPERATORS
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.rules.registry import is_passable

Sizes: TypeAlias = tuple[int, ...]
Step: TypeAlias = tuple[Sizes, Sizes]
"""A Transpose: the shape of its operand, and its `perm`."""
Work: TypeAlias = tuple[str, dict[str, float]]
"""A kind of kernel, and how much of each measure it gets."""

ROWS, COLUMNS, CHANNELS, VECTOR = 8, 4, 32, 64
LONGEST_KERNEL = 7
"""A longer one is taken in parts."""
MOVES = ("Transpose", "Identity", *RESHAPES)
_FLAT = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax", "Gather", "Cast")
_SWAPS = ((1, 0), (0, 2, 1), (1, 0, 2), (0, 2, 1, 3))
_MOST_VALUES, _LONGEST_ROW = 24, 1280


class Arrival(NamedTuple):
    source: Value
    steps: tuple[Step, ...]
    goal: Sizes
    is_wanted_flat: bool


def tiles_in(shape: Sequence[int]) -> int:
    """A list of tokens, which has no rows, is spread over whole tiles."""
    *outer, rows, columns, channels = (1, 1, 1, *shape)
    if not is_image(shape):
        return math.ceil(math.prod(outer) * rows * columns / (ROWS * COLUMNS)) * math.ceil(channels / CHANNELS)
    return math.prod(outer) * math.ceil(rows / ROWS) * math.ceil(columns / COLUMNS) * math.ceil(channels / CHANNELS)


def is_image(shape: Sequence[int]) -> bool:
    return len(shape) > 3 and shape[-3] > 1


def has_long_rows(shape: Sequence[int]) -> bool:
    """The compiler spreads a line over one tile's rows, and cuts work only between such bands. A long one spills."""
    return len(shape) > 2 and shape[-2] > _LONGEST_ROW * (1 if is_image(shape) else ROWS)


@lru_cache(maxsize=4096)
def amounts(*tensors: Sizes) -> dict[str, float]:
    """Shared between calls, so never to be edited."""
    return {
        "calls": 1,
        "tiles": sum(map(tiles_in, tensors)),
        "vectors": sum(math.prod(sizes[:-1]) * math.ceil(sizes[-1] / VECTOR) for sizes in tensors),
        "elements": sum(map(math.prod, tensors)) / VECTOR,
    }


def sizes_of(value: Value, is_turned: bool = False) -> Sizes:
    return _sizes(value.shape, is_turned)


@lru_cache(maxsize=4096)
def _sizes(shape: Shape | None, is_turned: bool) -> Sizes:
    sizes = tuple([max(1, sample(size)) for size in shape or (1,)])
    return (sizes[0], *sizes[2:], sizes[1]) if is_turned and len(sizes) > 2 else sizes


def runs_turned(start: Node | None) -> bool:
    """Whether the model has the node channels-first, and the chip channels-last."""
    nodes = [start] if start else []
    for node in nodes:
        if node.is_a(*SPATIAL_OPERATORS):
            return len(node.operand().shape or ()) > 3 or not node.is_a("InstanceNormalization")
        rank = len(node.outputs[0].shape or ()) if node.outputs[0] else 0
        if node is not start and node.is_a("Transpose") and rank > 3:
            if tuple(node.attributes.get("perm", ())) == orders.invert(orders.channels_last(rank)):
                return True
        elif rank > 2 and len(nodes) < _MOST_VALUES and (is_passable(node) or node.is_a("Identity")):
            nodes += [v.producer for v in node.inputs if v and v.producer and v.varies and len(v.shape or ()) == rank]
    return False


def is_flat(node: Node | None) -> bool:
    return node is None or node.is_a(*_FLAT)


def arrival(value: Value, reader: Node | None, is_turned: bool) -> Arrival:
    """Moves are paid for where the data is used, so that those which cancel cost nothing."""
    goal, sizes = sizes_of(value, is_turned), sizes_of(value)
    steps = [(sizes, orders.channels_last(len(sizes)))] if is_turned and len(sizes) > 2 else []
    while (node := value.producer) and node.is_a(*MOVES):
        value = node.operand()
        if node.is_a("Transpose") and value.shape:
            steps.append((sizes_of(value), tuple(node.attributes.get("perm") or range(len(value.shape))[::-1])))
    return Arrival(value, tuple(steps), goal, is_flat(reader))


def work_to_bring(way: Arrival) -> Sequence[Work]:
    maker, rank = way.source.producer, len(way.source.shape or ())
    start, steps = sizes_of(way.source), way.steps
    if rank > 2 and runs_turned(maker):
        start = sizes_of(way.source, True)
        steps += ((start, orders.invert(orders.channels_last(rank))),)
    return _work(start, is_flat(maker), steps, way.goal, way.is_wanted_flat)


@lru_cache(maxsize=4096)
def _work(start: Sizes, was_flat: bool, steps: tuple[Step, ...], goal: Sizes, is_wanted_flat: bool) -> list[Work]:
    moves = list(_net_moves(steps))
    found = [transposing(*move) for move in moves]
    found += [
        ("ragged_transpose", amounts(shape))
        for shape, perm in moves
        if perm[-1] != len(perm) - 1 and shape[-1] % CHANNELS + shape[perm[-1]] % CHANNELS
    ]
    if moves:
        first, last = steps[-1][0], tuple(steps[0][0][axis] for axis in steps[0][1])
        sides = {"recut_ahead": (first, start), "recut_behind": (last, goal)}
        found += [(kind, amounts(own)) for kind, (own, other) in sides.items() if own[-1] < other[-1] and is_image(own)]
    if not moves and not (was_flat or is_wanted_flat) and (kind := _reshaping(start, goal)):
        return [(kind, amounts(start, goal))]
    if not was_flat and (moves or is_wanted_flat):
        found.append(("flatten" if is_image(start) else "flatten_list", amounts(start)))
    if not is_wanted_flat and (moves or was_flat):
        found.append(("tile" if is_image(goal) else "tile_list", amounts(goal)))
    return found


def _net_moves(steps: tuple[Step, ...]) -> Iterator[Step]:
    """The fewest Transposes that do what these do, which are listed from the last to the first."""
    order, written = orders.LOGICAL, list[Step]()
    for shape, perm in steps:
        if (before := orders.through(order, orders.permute(shape, perm), perm)) is None:
            yield from steps
            return
        order, written = before, [*written, (shape, perm)]
    if order != orders.LOGICAL and (move := orders.move(orders.LOGICAL, order)):
        own = (step for step in written if orders.from_vector(step[1], step[0]) == order)
        yield next(own, (tuple(map(sample, move.shape)), move.perm))


def transposing(shape: Sizes, perm: Sizes) -> Work:
    """The kernels swap two neighbouring blocks of axes, or move the last three of four. Anything else is slow."""
    result = tuple(shape[axis] for axis in perm)
    kind = "move_rows" if perm[-1] == len(perm) - 1 else "transpose"
    if len(shape) > 3 and shape[0] > 1 and (perm[0] != 0 or len(shape) > 4):
        lowest = orders.move(orders.LOGICAL, orders.from_vector(perm, shape))
        is_swap = len(shape) < 5 and (not lowest or lowest.perm in _SWAPS)
        kind = f"batch_{kind}" if is_swap else f"deep_{kind}"
    return kind, amounts(shape, result)


def _reshaping(old: Sizes, new: Sizes) -> str:
    """From tiles to tiles. Lists of one width are all held alike."""
    images = [sizes for sizes in (old, new) if is_image(sizes)]
    if old[-1] != new[-1]:
        return "recut_image" if images else "recut_long" if any(map(has_long_rows, (old, new))) else "recut"
    if len(images) == 2:
        return "" if old[-3:] == new[-3:] else "regrid"
    return "" if not images else "ragged_grid" if images[0][-2] % COLUMNS else "grid"
