"""Moves that are spelled at too high a rank, as the operators on images that they are."""

import math

import numpy as np

from layoutopt.engine import RESHAPES, Array, Match, Op, Replacement, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, proven, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.lowering import lowering
from layoutopt.laws.places import moves_to, own_places
from layoutopt.laws.upsampling import repeated
from layoutopt.rules.signature import NotProvenError


@lowering(
    "nearest_upsampling",
    "pixels repeated at a high rank, as a Resize",
    Op(RESHAPES, ...),
    "max_rank=5 x[2,2,3,4]: u = Unsqueeze(x, [3,5])  e = Expand(u, [2,2,3,2,4,3])  y = Reshape(e, [2,2,6,12])",
    "max_rank=5 x[1,3,4,2]: u = Unsqueeze(x, [2,4])  e = Tile(u, [1,1,2,1,2,1])  y = Reshape(e, [1,6,8,2])",
)
def nearest_upsampling(m: Match, op: Sketch) -> Value:
    shape = fixed_shape(m.root.result)
    for x, places in moves_to(m.root.result, m, ("Expand", "Tile", "Concat"), len(shape)):
        sizes, wanted = fixed_shape(x), own_places(x)
        times = {axis: new // old for axis, (old, new) in enumerate(zip(sizes, shape, strict=True)) if old != new}
        for axis, count in times.items():
            wanted = wanted.repeat(count, axis)
        if x.dtype in NPU_FLOATS and np.array_equal(places, wanted):
            return repeated(x, times, op)
    raise NotProvenError


@lowering(
    "zeros_inserted",
    "zeros put between pixels at a high rank, as a ConvTranspose, which takes in the Conv behind them",
    Op(RESHAPES, ...),
    "max_rank=5 x[1,2,3,4] W[2,1,4,4]: u = Reshape(x, [1,2,3,1,4,1])  p = Pad(u, [0,0,0,0,0,0,0,0,0,1,0,1])"
    "  r = Reshape(p, [1,2,6,8])  y = Conv<group=2, pads=[2,2,1,1]>(r, W)",
    "max_rank=5 x[1,2,3,4] W[4,2,3,3]: u = Reshape(x, [1,2,3,1,4,1])  p = Pad(u, [0,0,0,0,0,0,0,0,0,1,0,2])"
    "  r = Reshape(p, [1,2,6,12])  q = Pad(r, [0,0,1,2,0,0,1,0])  y = Conv(q, W)",
)
def zeros_inserted(m: Match, op: Sketch) -> Replacement:
    sparse = m.root.result
    while (reader := m.index.only_reader(sparse)) and reader.is_a("Pad", "Slice"):
        sparse = reader.result
    require(m.index.only_reader(sparse), m.index.only_reader(m.root.result))
    x, strides, starts = _spread_image(sparse, m)
    channels, conv = length(x, 1), m.index.only_reader(sparse)
    if conv and conv.is_a("Conv") and conv.operand() is sparse and conv.operand(1).is_constant:
        require(set(m.setting("strides", [1], conv) + m.setting("dilations", [1], conv)) == {1})
        require(m.setting("auto_pad", of=conv) in ("NOTSET", "VALID"))
        weight, bias, group, result = conv.operand(1), conv.input(2), m.setting("group", of=conv), conv.result
        starts = starts + m.setting("pads", [0] * 4, conv)[:2]
    else:
        weight, bias, group, result = op.operand(np.ones((channels, 1, 1, 1)), x.dtype), None, channels, sparse
    width, depth, *kernel = fixed_shape(weight)
    turned = op.derived(
        weight,
        lambda taps: taps.reshape(group, -1, depth, *kernel).swapaxes(1, 2)[..., ::-1, ::-1],
        (channels, width // group, *kernel),
    )
    before = np.array(kernel) - 1 - starts
    after = (np.array(fixed_shape(x, 2)) - 1) * strides + kernel - before - fixed_shape(result, 2)
    require(before.min() >= 0, np.all(-after < strides))
    pads, more = [*before.tolist(), *after.clip(0).tolist()], (-after).clip(0).tolist()
    return {result: op.ConvTranspose(x, turned, bias, group=group, strides=strides, pads=pads, output_padding=more)}


def _spread_image(sparse: Value, m: Match) -> tuple[Value, list[int], Array]:
    """The image whose pixels lie among the zeros, how far apart they are, and where they start."""
    for x, places in moves_to(sparse, m, ("Pad",), 4):
        rows, columns = (np.flatnonzero(places.any((0, 1, other))) for other in (3, 2))
        strides = [set(np.diff(line).tolist()) for line in (rows, columns)]
        is_even = all(len(steps) == 1 for steps in strides) and strides != [{1}, {1}] and x.dtype in NPU_FLOATS
        if is_even and np.array_equal(places[:, :, rows][..., columns], own_places(x)):
            return x, [steps.pop() for steps in strides], np.array([rows[0], columns[0]])
    raise NotProvenError


@lowering(
    "unfold_as_conv",
    "an unfold by two Gathers, as a Conv with one-hot taps",
    Op("Transpose", Op("Gather", Op("Gather", "x", ..., name="rows"), ..., name="columns"), ...),
    "max_rank=5 x[2,2,4,5]: a = Gather<axis=2>(x, [[0,1,2],[1,2,3]])  b = Gather<axis=4>(a, [[0,2],[1,3],[2,4]])"
    "  t = Transpose<perm=[0,1,2,4,3,5]>(b)  y = Reshape(t, [2,12,6])",
)
def unfold_as_conv(m: Match, op: Sketch) -> Value:
    gathers = m.node("rows"), m.node("columns")
    require([m.setting("axis", of=node) for node in gathers] == [2, 4], m.setting("perm") == [0, 1, 2, 4, 3, 5])
    x, kernel, strides, steps = m.x, list[int](), list[int](), list[int]()
    for axis, node in enumerate(gathers, 2):
        at = np.array(proven(m.setting("indices", of=node)))
        (taps, count), step, stride = at.shape, at[1:2, 0].sum() or 1, at[0, 1:2].sum() or 1
        require(
            min(step, stride) > 0, np.array_equal(at, np.add.outer(step * np.arange(taps), stride * np.arange(count)))
        )
        x = op.sliced(x, axis, 0, int(at.max()) + 1)
        kernel, strides, steps = [*kernel, taps], [*strides, int(stride)], [*steps, int(step)]
    require(x.dtype in NPU_FLOATS, kernel != strides, is_finite(x))
    one_hot = np.tile(np.eye(math.prod(kernel)), (length(x, 1), 1)).reshape(-1, 1, *kernel)
    return op.reshape(
        op.Conv(x, one_hot, group=length(x, 1), strides=strides, dilations=steps), known_shape(m.root.result)
    )


@lowering(
    "unfold_as_transpose",
    "a Gather that takes each element once, in order of blocks, as a Reshape and a Transpose",
    Op("Gather", "x", ...),
    "max_rank=3 x[2,2,6]: a = Gather<axis=2>(x, [[0,2,4],[1,3,5]])  y = Reshape(a, [2,12])",
)
def unfold_as_transpose(m: Match, op: Sketch) -> Value:
    axis, at, shape = m.setting("axis") % len(known_shape(m.x)), np.array(m.setting("indices")), known_shape(m.x)
    require(at.ndim == 2, np.array_equal(at.T.ravel(), np.arange(length(m.x, axis))))
    blocks = op.reshape(m.x, (*shape[:axis], *at.T.shape, *shape[axis + 1 :]))
    return op.transpose(blocks, [*range(axis), axis + 1, axis, *range(axis + 2, len(shape) + 1)])


@lowering(
    "blocks_spread_out",
    "blocks that are computed at a high rank and then interleaved, by a DepthToSpace",
    Op(RESHAPES, Op("Transpose", "x", name="turned")),
    "max_rank=5 z[2,3,2,2,4,5]: x = Relu(z)  t = Transpose<perm=[0,1,4,2,5,3]>(x)  y = Reshape(t, [2,3,8,10])",
)
def blocks_spread_out(m: Match, op: Sketch) -> Value:
    """Behind a Reshape it is a plain pixel shuffle, for which the solver has more choices."""
    batch, channels, block, other, height, width = fixed_shape(m.x)
    require(m.setting("perm", of=m.node("turned")) == [0, 1, 4, 2, 5, 3], block == other > 1)
    require(m.x.dtype in NPU_FLOATS, m.opset >= 11, not m.node("turned").fed_by(*RESHAPES))
    image = op.reshape(m.x, (batch, channels * block**2, height, width))
    return op.reshape(op.DepthToSpace(image, blocksize=block, mode="CRD"), known_shape(m.root.result))
