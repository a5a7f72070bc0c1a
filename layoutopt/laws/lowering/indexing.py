"""Operators that pad, mask, cut or pick."""

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Match, Op, Replacement, Sketch, Stage, Value
from layoutopt.engine.proofs import fixed_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.lowering import lowering

_MOST_COPIES = 256


@lowering(
    "pads_for_every_axis",
    "the same operator with pads for every axis",
    Op("Pad", "x", "widths", "filler?", "which"),
    'max_opset=17 x[2,3,4]: y = Pad<mode="edge">(x, [1,2], 0.0, [-2])',
)
def pads_for_every_axis(m: Match, op: Sketch) -> Value:
    pads = np.zeros((2, rank(m.x)), int)
    pads[:, m.setting("axes")] = np.reshape(m.setting("pads"), (2, -1))
    return op.like(m.root, m.x, op.operand(pads.ravel()), m.get("filler"), None)


@lowering(
    "edges_joined",
    "Slices of the edges, and a Concat",
    Op("Pad", "x", "widths", "filler?"),
    *(
        f'forbid=Pad opset=19 x[2,3,4]: y = Pad<mode="{mode}">(x, [0,1,2,0,2,1])'
        for mode in ("wrap", "reflect", "edge")
    ),
)
def edges_joined(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None)
    return with_edges(m, op)


def with_edges(m: Match, op: Sketch) -> Value:
    x, mode, pads = m.x, m.setting("mode"), np.reshape(m.setting("pads"), (2, -1))
    require(mode != "constant", pads.min() >= 0)
    for axis in np.flatnonzero(pads.any(0)).tolist():
        size, (before, after) = length(x, axis), pads[:, axis].tolist()
        require(max(before, after) <= (_MOST_COPIES if mode == "edge" else size - (mode == "reflect")))
        if mode == "wrap":
            left, right = [(size - before, size)] * bool(before), [(0, after)] * bool(after)
        else:
            places = np.pad(np.arange(size), (before, after), mode).tolist()
            left, right = ([(at, at + 1) for at in side] for side in (places[:before], places[before + size :]))
        pieces = {span: op.sliced(x, axis, *span) for span in dict.fromkeys([*left, (0, size), *right])}
        x = op.joined([pieces[span] for span in (*left, (0, size), *right)], axis)
    return x


@lowering("triangle_mask", "a Where with a constant mask", Op("Trilu", "x"), "forbid=Trilu x[2,3,4]: y = Trilu(x, 1)")
def triangle_mask(m: Match, op: Sketch) -> Value:
    ones, diagonal = np.ones(fixed_shape(m.x, -2), bool), int(np.ravel(m.setting("k", 0))[0])
    mask = (np.triu if m.setting("upper") else np.tril)(ones, diagonal)
    return op.And(m.x, mask) if m.x.dtype == TensorProto.BOOL else op.Where(mask, m.x, 0)


@lowering(
    "split_by_sizes",
    "the same operator with its sizes spelled out",
    Op("Split", "x"),
    "max_opset=17 x[2,5]: a, b = Split<axis=1, num_outputs=2>(x)",
)
def split_by_sizes(m: Match, op: Sketch) -> Replacement:
    require(m.setting("num_outputs"), all(m.root.outputs))
    results, axis = list(filter(None, m.root.outputs)), m.setting("axis")
    pieces = op.several(len(results), "Split", m.x, axis=axis, split=[length(result, axis) for result in results])
    return dict(zip(results, pieces, strict=True))


@lowering(
    "flat_gather",
    "a Gather on the flattened axes, for constant indices",
    Op("GatherND", "x", "at"),
    "forbid=GatherND x:bool[2,3,4]: y = GatherND(x, [[[0,1],[1,-1]]])",
)
def flat_gather(m: Match, op: Sketch) -> Value:
    sizes, at = fixed_shape(m.x), np.array(m.setting("indices"))
    depth = at.shape[-1]
    require(np.all((-np.array(sizes[:depth]) <= at) & (at < sizes[:depth])))
    flat = np.ravel_multi_index(tuple(np.moveaxis(at, -1, 0)), sizes[:depth], "wrap")
    x = op.reshape(m.x, (int(np.prod(sizes[:depth])), *sizes[depth:]))
    is_in_order = np.array_equal(flat.ravel(), np.arange(length(x, 0)))
    return op.reshape(x if is_in_order else op.Gather(x, flat.ravel()), fixed_shape(m.root.result))


@lowering(
    "flags_as_numbers",
    "the same operator on floats, between Casts, for booleans",
    Op("GatherND ReduceMax ReduceMin", "x", ...),
    "base=qnn x:bool[2,3] i:int64[4,2]: y = GatherND(x, i)",
)
def flags_as_numbers(m: Match, op: Sketch) -> Value:
    require(m.x.dtype == TensorProto.BOOL, all(fixed_shape(m.x)), m.root.result.shape is not None)
    return op.Greater(op.like(m.root, op.cast(m.x, TensorProto.FLOAT)), 0.5)


@lowering(
    "axis_from_the_front",
    "the same operator with its axis counted from the front",
    Op("GatherElements", "x", "at"),
    "refuse=GatherElements.axis x[2,3]: y = GatherElements<axis=-2>(x, [[0,1,1],[-1,1,0]])",
)
def axis_from_the_front(m: Match, op: Sketch) -> Value:
    require(m.setting("axis") < 0)
    return op.GatherElements(m.x, m.at, axis=m.setting("axis") + rank(m.x))


@lowering(
    "times_ones",
    "a product with ones, which broadcasts",
    Op("Expand", "x", "sizes"),
    "forbid=Expand x[2,1,3]: y = Expand(x, [2,2,4,1])",
    stage=Stage.LIMIT,  # a form may do without the copies
)
def times_ones(m: Match, op: Sketch) -> Value:
    new = fixed_shape(m.root.result)
    old = (1,) * (len(new) - rank(m.x)) + fixed_shape(m.x)
    require(m.x.dtype in NPU_FLOATS, m.x.varies, m.limits.support.highest_rank(m.root) is None)
    ones = np.ones([after if before == 1 else 1 for before, after in zip(old, new, strict=True)])
    return op.Mul(m.x, op.operand(ones, m.x.dtype))
