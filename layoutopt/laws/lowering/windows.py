"""Convs and pools with attributes or ranks that the target refuses."""

import math
from functools import reduce

import numpy as np

from layoutopt.algebra.orders import invert
from layoutopt.engine import Array, Constant, Match, Op, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, rank, require
from layoutopt.graph.dtypes import FLOATS, NPU_FLOATS
from layoutopt.laws.lowering import lowering

_MOST_GROUPS = 512


@lowering(
    "zeros_between_taps",
    "the same operator with zeros between its taps, and no dilation",
    Op("Conv ConvTranspose", "x", Constant("w"), ...),
    "refuse=Conv.dilations x[1,2,7,8] W[2,2,2,3] B[2]: y = Conv<dilations=[3,2], strides=[2,1]>(x, W, B)",
    "refuse=ConvTranspose.dilations x[1,2,5] W[2,2,3]: y = ConvTranspose<dilations=[2], strides=[2]>(x, W)",
)
def zeros_between_taps(m: Match, op: Sketch) -> Value:
    steps, taps = m.setting("dilations", []), fixed_shape(m.w)
    require(set(steps) - {1}, m.setting("auto_pad") in ("NOTSET", "VALID"), is_finite(m.x))
    kernel = [(size - 1) * step + 1 for size, step in zip(taps[2:], steps, strict=True)]

    def spread(weight: Array) -> Array:
        wide = np.zeros((*taps[:2], *kernel), weight.dtype)
        wide[tuple(slice(None, None, step) for step in (1, 1, *steps))] = weight
        return wide

    return op.like(m.root, m.x, op.derived(m.w, spread, (*taps[:2], *kernel)), kernel_shape=kernel, dilations=None)


@lowering(
    "stride_as_slice",
    "the same operator without strides, and a Slice",
    Op("Conv", "x", "w", ...),
    "base=qnn x[1,2,7,8] w[2,2,2,3]: y = Conv<dilations=[3,2], strides=[2,1]>(x, w)",
)
def stride_as_slice(m: Match, op: Sketch) -> Value:
    """It computes what it then drops, so it is for where zeros between the taps will not do."""
    strides = m.setting("strides", [1])
    require(set(strides) - {1}, m.setting("auto_pad") in ("NOTSET", "VALID"), not (m.w.is_constant and is_finite(m.x)))
    y = op.like(m.root, strides=None)
    for axis, stride in enumerate(strides, 2):
        y = op.sliced(y, axis, 0, length(y, axis), stride)
    return y


def _window(m: Match) -> tuple[list[int], list[int], list[int], list[int]]:
    """A pool's kernel, strides, dilations and pads."""
    axes, padding = rank(m.x) - 2, m.setting("auto_pad")
    strides, dilations = (m.setting(name, [1] * axes) for name in ("strides", "dilations"))
    pads = m.setting("pads", [0] * 2 * axes)
    require(not any(m.root.outputs[1:]), padding == "NOTSET" or (padding == "VALID" and not any(pads)))
    # Runtimes differ on a window that starts beyond the image.
    lasts = (np.array(fixed_shape(m.root.result, 2)) - 1) * strides - pads[:axes]
    require(m.setting("ceil_mode", 0) in (0, 1), np.all(lasts < fixed_shape(m.x, 2)))
    return m.setting("kernel_shape"), strides, dilations, pads


@lowering(
    "overhang_as_padding",
    "the same operator without `ceil_mode`, and with padding where a window hangs over",
    Op("AveragePool", "x", ...),
    "base=qnn x[1,2,7,8]: y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
    "base=qnn x[1,2,8,8]: y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1,"
    " count_include_pad=1>(x)",
)
def overhang_as_padding(m: Match, op: Sketch) -> Value:
    """The overhang never counts, even where the padding does."""
    (kernel, strides, dilations, pads), axes = _window(m), rank(m.x) - 2
    require(m.setting("ceil_mode"), set(dilations) == {1})
    require(np.all(np.add(pads[:axes], pads[axes:]) + fixed_shape(m.x, 2) >= kernel))  # or runtimes differ in the size
    ends = (np.array(fixed_shape(m.root.result, 2)) - 1) * strides + kernel - fixed_shape(m.x, 2) - pads[:axes]
    overhang, x = (ends - pads[axes:]).clip(0), m.x
    if not overhang.any():
        return op.like(m.root, ceil_mode=None)
    if m.setting("count_include_pad") and any(pads):
        x, pads = op.Pad(x, pads=[0, 0, *pads[:axes], 0, 0, *pads[axes:]]), [0] * 2 * axes
    pads = [*pads[:axes], *(overhang + pads[axes:]).tolist()]
    return op.like(m.root, x, pads=pads, auto_pad=None, ceil_mode=None, count_include_pad=None)


@lowering(
    "groups_apart",
    "one for each group",
    Op("ConvTranspose", "x", "w", "bias?", ...),
    "base=qnn x[1,4,2,3,3] W[4,3,2,2,2] B[6]: y = ConvTranspose<group=2, strides=[2,2,2]>(x, W, B)",
)
def groups_apart(m: Match, op: Sketch) -> Value:
    groups = m.setting("group")
    require(1 < groups <= _MOST_GROUPS, set(m.setting("dilations", [1])) == {1})

    def share(value: Value | None, axis: int, group: int) -> Value | None:
        size = length(value, axis) // groups if value else 0
        return value and op.sliced(value, axis, group * size, (group + 1) * size)

    parts = ((share(m.x, 1, g), share(m.w, 0, g), share(m.get("bias"), 0, g)) for g in range(groups))
    return op.joined([op.like(m.root, *operands, group=None) for operands in parts], 1)


@lowering(
    "pool_in_two_steps",
    "a pool over each plane, and one across the planes",
    Op("MaxPool AveragePool", "x", ...),
    "max_rank=4 x[2,2,5,6,7]: y = MaxPool<kernel_shape=[2,3,3], strides=[2,1,2], pads=[1,0,1,0,1,1]>(x)",
    "max_rank=4 x[2,2,5,6,7]: y = AveragePool<kernel_shape=[2,3,3], pads=[1,0,1,0,1,1]>(x)",
)
def pool_in_two_steps(m: Match, op: Sketch) -> Value:
    (kernel, strides, dilations, pads), batch = _window(m), known_shape(m.x)[0]
    (channels, depth, height, width), (*_, rows, columns) = fixed_shape(m.x, 1), fixed_shape(m.root.result, 1)
    require(set(dilations) == {1})

    def pooled(x: Value, kernel: list[int], strides: list[int], pads: list[int]) -> Value:
        is_idle = set(kernel + strides) == {1} and not any(pads)
        return x if is_idle else op.like(m.root, x, kernel_shape=kernel, strides=strides, pads=pads, dilations=None)

    x = op.reshape(m.x, (batch, channels * depth, height, width))
    x = pooled(x, kernel[1:], strides[1:], pads[1:3] + pads[4:])
    # Across the planes, the columns serve as channels if there are no others.
    order = (0, 3, 1, 2) if channels == 1 else (0, 1, 2, 3)
    x = op.transpose(x if channels == 1 else op.reshape(x, (batch, channels, depth, rows * columns)), order)
    x = pooled(x, [kernel[0], 1], [strides[0], 1], [pads[0], 0, pads[3], 0])
    return op.reshape(op.transpose(x, invert(order)), known_shape(m.root.result))


@lowering(
    "largest_tap",
    "the largest of one Slice per tap, axis by axis",
    Op("MaxPool", "x", ...),
    "forbid=MaxPool x[1,2,7,8]: y = MaxPool<kernel_shape=[2,3], dilations=[2,2], strides=[1,2], pads=[1,1,0,1]>(x)",
)
def largest_tap(m: Match, op: Sketch) -> Value:
    (kernel, strides, dilations, pads), x = _window(m), m.x
    require(x.dtype in FLOATS, set(dilations) != {1} or not m.limits.support.ways("MaxPool"))
    for axis, (taps, stride, step, before) in enumerate(zip(kernel, strides, dilations, pads, strict=False), 2):
        span = (length(m.root.result, axis) - 1) * stride + 1
        after = max(0, (taps - 1) * step + span - before - length(x, axis))
        x = op.padded(x, axis, before, after, -math.inf)
        x = reduce(op.Max, (op.sliced(x, axis, tap * step, tap * step + span, stride) for tap in range(taps)))
    return x


@lowering(
    "blocks_as_pixels",
    "a DepthToSpace or, where blocks overlap, a ConvTranspose with one-hot taps",
    Op("Col2Im", "x"),
    "forbid=Col2Im x[2,8,6]: y = Col2Im<strides=[2,2]>(x, [4,6], [2,2])",
    "forbid=Col2Im x[2,12,9]: y = Col2Im<strides=[1,2], pads=[0,1,0,1]>(x, [4,6], [2,3])",
)
def blocks_as_pixels(m: Match, op: Sketch) -> Value:
    image, block = np.array(m.setting("image_shape")), np.array(m.setting("block_shape"))
    strides, steps = (m.setting(name, [1] * len(block)) for name in ("strides", "dilations"))
    pads, taps = m.setting("pads", [0] * 2 * len(block)), int(block.prod())
    counts, rest = np.divmod(image + np.reshape(pads, (2, -1)).sum(0) - (block - 1) * steps - 1, strides)
    x, channels = op.reshape(m.x, (*known_shape(m.x)[:2], *(counts + 1).tolist())), length(m.x, 1) // taps
    if len(block) == 2 and len({*block, *strides}) == 1 and set(steps) == {1} and not (any(pads) or rest.any()):
        return op.DepthToSpace(x, blocksize=strides[0], mode="CRD")
    require(is_finite(m.x))
    one_hot = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *block)
    settings = {"strides": strides, "dilations": steps, "pads": pads, "output_padding": rest.tolist()}
    return op.ConvTranspose(x, one_hot, group=channels, **settings)


@lowering(
    "pool_as_conv",
    "a depthwise Conv",
    Op("AveragePool", "x"),
    "forbid=AveragePool opset=19 x[1,2,7,8]: y = AveragePool<kernel_shape=[2,3], dilations=[2,2], strides=[1,2]>(x)",
)
def pool_as_conv(m: Match, op: Sketch) -> Value:
    (kernel, strides, dilations, pads), channels = _window(m), length(m.x, 1)
    require(m.setting("count_include_pad") or not any(pads), not m.setting("ceil_mode"), m.x.dtype in NPU_FLOATS)
    require(m.limits.support.highest_rank(m.root) is None)
    taps = np.full((channels, 1, *kernel), 1 / math.prod(kernel))
    return op.Conv(m.x, taps, group=channels, strides=strides, dilations=dilations, pads=pads)
