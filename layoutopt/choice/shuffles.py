"""Finds Reshape, Transpose, Reshape where it shuffles pixels, which runtimes have an operator for."""

from typing import NamedTuple

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Order
from layoutopt.algebra.sizes import Shape, Size, product
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.targets.target import Target

# The four axes on each side, by factors: `a` and `b` count rows and columns within a block.
_SPACE = {False: "n c ha wb", True: "n ha wb c"}
_DEPTH = {
    False: {"DCR": "n abc h w", "CRD": "n cab h w"},
    True: {"DCR": "n h w abc", "CRD": "n h w cab"},
}
_OPSET_WITH_MODE = {"DepthToSpace": 11, "SpaceToDepth": 28}


class Shuffle(NamedTuple):
    """An operator that takes a tensor from one order to another."""

    op_type: str
    mode: str
    block: int
    source: Order
    goal: Order
    source_shape: Shape
    goal_shape: Shape
    is_channels_last: bool


def find_shuffles(graph: Graph, target: Target) -> dict[Value, list[Shuffle]]:
    """By the tensor of rank 6 that the Transpose reads."""
    found = {}
    for last in graph.main.all_nodes():
        transpose = _maker(last, "Transpose") if last.op_type == "Reshape" else None
        first = transpose and _maker(transpose, "Reshape")
        if transpose and first and len(first.result.shape or ()) == 6 and first.result.dtype in FLOATS:
            ends = (first.operand().shape, last.result.shape)
            if offers := _offers(first.result.shape or (), transpose.attributes.get("perm"), ends, graph.opset, target):
                found[first.result] = offers
    return found


def _maker(node: Node, op_type: str) -> Node | None:
    value = None if node.domain else node.input(0)
    return value.producer if value and value.producer and value.producer.is_a(op_type) else None


def _ways(channels_last: bool) -> list[tuple[str, str, str, str]]:
    space = _SPACE[channels_last]
    return [
        way
        for mode, depth in _DEPTH[channels_last].items()
        for way in (("DepthToSpace", mode, depth, space), ("SpaceToDepth", mode, space, depth))
    ]


def _offers(shape: Shape, perm: list[int], ends: tuple[Shape | None, ...], opset: int, target: Target) -> list[Shuffle]:
    for op_type, _, before, after in _ways(False) + _ways(True):
        sizes = dict(zip(before.replace(" ", ""), shape, strict=True))
        block = sizes["a"]
        is_square = isinstance(block, int) and block > 1 and block == sizes["b"]
        if is_square and perm == list(_vector(sizes, after)) and ends == (_shape(sizes, before), _shape(sizes, after)):
            return (
                []
                if op_type in target.forbidden
                else _spellings(op_type, sizes, opset, op_type in target.channels_last)
            )
    return []


def _spellings(wanted: str, sizes: dict[str, Size], opset: int, channels_last: bool) -> list[Shuffle]:
    offers, block = [], sizes["a"]
    assert isinstance(block, int)
    for op_type, mode, before, after in _ways(channels_last):
        source, goal = (orders.from_vector(_vector(sizes, side), tuple(sizes.values())) for side in (before, after))
        shapes = _shape(sizes, before), _shape(sizes, after)
        if mode == "CRD" and opset < _OPSET_WITH_MODE[op_type]:
            if channels_last:
                continue
            # With one channel the two modes are the same, so the channels join the batch.
            alone = {**sizes, "n": sizes["n"] * sizes["c"], "c": 1}
            mode, shapes = "DCR", (_shape(alone, before), _shape(alone, after))
        if op_type == wanted:
            offers.append(Shuffle(op_type, mode, block, source, goal, *shapes, channels_last))
    return offers


def _vector(sizes: dict[str, Size], axes: str) -> tuple[int, ...]:
    return tuple(map(list(sizes).index, axes.replace(" ", "")))


def _shape(sizes: dict[str, Size], axes: str) -> Shape:
    return tuple(product(sizes[factor] for factor in axis) for axis in axes.split())
