"""A Conv's weight in another shape: without taps that meet no pixel, in wider groups, or as several short ones."""

from functools import reduce
from itertools import product

import numpy as np

from layoutopt.engine import Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.linear import in_groups, taps

_CONV = Op("Conv", "x", Constant("w"), "bias?")


def _window(m: Match) -> tuple[Array, Array, Array]:
    """Strides, dilations, and the pads before and after."""
    axes = rank(m.x) - 2
    require(m.setting("auto_pad") == "NOTSET", m.x.dtype in NPU_FLOATS)
    strides, dilations = (np.array(m.setting(name, [1] * axes)) for name in ("strides", "dilations"))
    return strides, dilations, np.reshape(m.setting("pads", [0] * 2 * axes), (2, axes))


@law(
    Form("live_taps", "a Conv without the taps that only ever see padding", default=False),
    _CONV,
    "x[1,2,2,5] W[3,2,5,3] B[3]: y = Conv<pads=[2,1,2,1]>(x, W, B)",
    "x[1,2,4,4] W[3,2,3,3]: y = Conv<pads=[6,6,6,6], dilations=[6,6]>(x, W)",
)
def live_taps(m: Match, op: Sketch) -> Value:
    (strides, dilations, pads), kernel = _window(m), np.array(fixed_shape(m.w, 2))
    image, made = (np.array(fixed_shape(value, 2)) for value in (m.x, m.root.result))
    first = (-((made - 1) * strides - pads[0]) // dilations).clip(0)
    first -= (pads[0] - first * dilations < 0) & (first > 0)
    end = np.minimum(kernel, (image - 1 + pads[0]) // dilations + 1)
    end += (pads[1] - (kernel - end) * dilations < 0) & (end < kernel)
    pads = pads - [first * dilations, (kernel - end) * dilations]
    require(np.all(first < end), np.any(end - first < kernel), pads.min() >= 0)
    sizes = (end - first).tolist()
    weight = op.derived(m.w, lambda old: old[taps(first, end)], (*fixed_shape(m.w)[:2], *sizes))
    dilations = np.where(end - first > 1, dilations, 1)
    return op.like(m.root, m.x, weight, kernel_shape=sizes, pads=pads.ravel().tolist(), dilations=dilations.tolist())


@law(
    Form("wider_groups", "a Conv's narrow groups merged, with zeros between them", default=False),
    _CONV,
    "x[1,8,3,3] W[4,2,2,2] B[4]: y = Conv<group=4>(x, W, B)",
    over=(None, 2, 4, 8),
)
def wider_groups(m: Match, op: Sketch, together: int | None) -> Value:
    """So many groups become one, or all of them."""
    groups, (width, depth, *kernel) = m.setting("group"), fixed_shape(m.w)
    fewer, rest = divmod(groups, together or groups)
    require(groups > 1, not rest, not together or min(fewer, depth) > 1, m.x.dtype in NPU_FLOATS, is_finite(m.x))
    weight = op.derived(m.w, lambda old: in_groups(old, groups, fewer), (width, depth * groups // fewer, *kernel))
    return op.like(m.root, m.x, weight, group=fewer)


@law(
    Form("short_kernels", "a Conv with a long kernel as the sum of one for each half", default=False),
    _CONV,
    "x[1,2,6,7] W[2,1,5,6] B[2]: y = Conv<group=2, pads=[2,2,2,3], strides=[2,1]>(x, W, B)",
    over=((0,), (1,), (0, 1)),
)
def short_kernels(m: Match, op: Sketch, axes: tuple[int, ...]) -> Value:
    """The halves share the tap at which the padding ends, as a pad cannot be negative."""
    (_, dilations, pads), (*channels, height, width) = _window(m), fixed_shape(m.w)
    kernel, terms = np.array([height, width]), list[Value]()
    require(rank(m.x) == 4, np.all(dilations == 1), all(1 < pads[0, a] == kernel[a] - 1 - pads[1, a] for a in axes))
    require(all(pads[1, axis] > 0 for axis in axes), is_finite(m.x))
    for sides in product((0, 1), repeat=len(axes)):
        first, end, lead, own = np.zeros(2, int), kernel.copy(), np.zeros(2, int), pads.copy()
        for axis, side in zip(axes, sides, strict=True):
            first[axis], end[axis] = (pads[0, axis], kernel[axis]) if side else (0, pads[0, axis] + 1)
            lead[axis], own[1 - side, axis] = side, 0

        def part(old: Array, start: Array = first + lead, end: Array = end, lead: Array = lead) -> Array:
            return np.pad(old[taps(start, end)], [(0, 0), (0, 0), *((size, 0) for size in lead)])

        sizes, bias = (end - first).tolist(), None if terms else m.get("bias")
        weight = op.derived(m.w, part, (*channels, *sizes))
        terms.append(op.like(m.root, m.x, weight, bias, kernel_shape=sizes, pads=own.ravel().tolist()))
    return reduce(op.Add, terms)
