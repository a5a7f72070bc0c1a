"""A Transpose changes places with the Reshape beside it, so that no tensor with a few short last axes is ever made."""

import math
from itertools import accumulate

from layoutopt.algebra.steps import merged
from layoutopt.engine import RESHAPES, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, rank, require

_FORM = Form("long_transposes", "a Transpose on the other side of a Reshape, where the axes are longer", default=False)


@law(
    _FORM,
    Op("Transpose", Op(RESHAPES, "x", name="recut")),
    "x[1,2,3,20]: r = Reshape(x, [1,6,4,5])  y = Transpose<perm=[0,2,3,1]>(r)",
    stage=Stage.FINISH,
)
def turned_first(m: Match, op: Sketch) -> Value:
    require(not m.node("recut").fed_by("InstanceNormalization"))  # a GroupNorm is fused only with its Reshapes
    blocks, order = _blocks(fixed_shape(m.recut), m.setting("perm"))
    ends = [math.prod(blocks[: block + 1]) for block in range(len(blocks))]
    starts = list(accumulate(fixed_shape(m.x), int.__mul__, initial=1))
    require(set(ends) <= set(starts))
    owners = [min(sum(start >= end for end in ends), len(blocks) - 1) for start in starts[:-1]]
    is_batch = [start == 1 == size for start, size in zip(starts, fixed_shape(m.x), strict=False)]
    perm = sorted(range(rank(m.x)), key=lambda axis: -1 if is_batch[axis] else order.index(owners[axis]))
    return op.reshape(op.transpose(m.x, perm), fixed_shape(m.root.result))


@law(
    _FORM,
    Op(RESHAPES, Op("Transpose", "x", name="turned")),
    "x[1,4,5,6]: t = Transpose<perm=[0,3,1,2]>(x)  y = Reshape(t, [1,2,3,20])",
    stage=Stage.FINISH,
)
def merged_first(m: Match, op: Sketch) -> Value:
    blocks, order = _blocks(fixed_shape(m.x), m.setting("perm", of=m.node("turned")))
    require(len(blocks) + 1 < rank(m.x))
    require(not any(node.is_a("InstanceNormalization") for node in m.index.readers[m.root.result]))
    turned = op.transpose(op.reshape(m.x, (1, *blocks)), (0, *(block + 1 for block in order)))
    return op.reshape(turned, fixed_shape(m.root.result))


def _blocks(shape: tuple[int, ...], perm: list[int] | None) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The same move on the fewest axes."""
    require(perm, all(shape))
    sizes, order = merged(shape, tuple(perm or ()), 1)
    return tuple(map(int, sizes)), order  # type: ignore[arg-type]
