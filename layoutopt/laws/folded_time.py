"""A one-dimensional Conv with several time steps as channels, which fills an NPU's 32 and shortens the kernel."""

import math

import numpy as np

from layoutopt.engine import Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, length, require
from layoutopt.graph.dtypes import NPU_FLOATS

_FEW_CHANNELS, _FULL_CHANNELS, _LONG_KERNEL, _MOST_STEPS = 16, 64, 17, 16


@law(
    Form("folded_time", "a one-dimensional Conv with several time steps as channels", default=False),
    Op("Conv", "x", Constant("w"), "bias?"),
    "x[2,4,64] W[4,4,3] B[4]: y = Conv<pads=[2,2], dilations=[2]>(x, W, B)",
    "x[1,16,37] W[4,8,20]: y = Conv<pads=[10,10], group=2>(x, W)",
)
def folded_time(m: Match, op: Sketch) -> Value:
    (batch, channels, size), (width, depth, kernel), made = fixed_shape(m.x), fixed_shape(m.w), length(m.root.result, 2)
    (dilation,), (before, _), groups = m.setting("dilations", [1]), m.setting("pads", [0, 0]), m.setting("group")
    require(m.setting("strides", [1]) == [1], m.setting("auto_pad") == "NOTSET", m.x.dtype in NPU_FLOATS, before >= 0)
    require(groups == 1 or depth > 1, kernel > 1)
    steps = _steps(depth, kernel, groups)
    require(steps > 1, size >= 4 * steps)
    columns, new_columns = -(-size // steps), -(-made // steps)
    # For each phase of the result and each tap: the column and the phase that it reads.
    column, phase = np.divmod(np.add.outer(range(steps), dilation * np.arange(kernel)) - before, steps)
    first, taps = int(column.min()), int(np.ptp(column)) + 1
    pads = [0, -first, 0, new_columns - 1 + first + taps - columns]
    require(min(pads) >= 0)

    def folded(weight: Array) -> Array:
        new = np.zeros((groups, steps, width // groups, steps, depth, taps), weight.dtype)
        for (step, tap), at in np.ndenumerate(column):
            new[:, step, :, phase[step, tap], :, at - first] = weight[..., tap].reshape(groups, -1, depth)
        return new

    weight = op.derived(m.w, folded, (steps * width, steps * depth, 1, taps))
    bias = m.get("bias") and op.Gather(m.bias, np.arange(width).reshape(groups, 1, -1).repeat(steps, 1).ravel())
    x = op.transpose(op.padded(m.x, 2, 0, columns * steps - size), (0, 2, 1))
    x = op.reshape(_swapped(x, batch * columns, steps, groups, op), (1, batch, columns, steps * channels))
    y = op.like(
        m.root,
        op.transpose(x, (0, 3, 1, 2)),
        weight,
        bias,
        kernel_shape=[1, taps],
        pads=pads,
        strides=None,
        dilations=None,
    )
    y = _swapped(op.transpose(y, (0, 2, 3, 1)), batch * new_columns, groups, steps, op)
    y = op.reshape(y, (batch, new_columns * steps, width))
    return op.sliced(op.transpose(y, (0, 2, 1)), 2, 0, made)


def _steps(depth: int, kernel: int, groups: int) -> int:
    """They depend on the channels alone where they can, so that a stack of Convs stays folded."""
    steps = 1
    while steps < _MOST_STEPS and (kernel > _LONG_KERNEL * steps or _is_thin(depth, steps, groups)):
        steps *= 2
    return steps


def _is_thin(depth: int, steps: int, groups: int) -> bool:
    return groups == 1 and depth <= _FEW_CHANNELS and depth * steps < _FULL_CHANNELS


def _swapped(x: Value, columns: int, outer: int, inner: int, op: Sketch) -> Value:
    """Time steps and groups, where there are groups."""
    if 1 in (outer, inner):
        return x
    rest = math.prod(fixed_shape(x)) // (columns * outer * inner)
    return op.transpose(op.reshape(x, (columns, outer, inner, rest)), (0, 2, 1, 3))
