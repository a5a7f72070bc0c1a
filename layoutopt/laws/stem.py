"""A strided Conv on a few channels fills little of an NPU's tiles. With blocks of pixels as channels, it fills more."""

import numpy as np

from layoutopt.engine import Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, require
from layoutopt.graph.dtypes import NPU_FLOATS


@law(
    Form("stem_on_blocks", "a strided Conv on few channels as SpaceToDepth and a Conv of stride 1", default=False),
    Op("Conv", "x", Constant("w"), "bias?"),
    "x[2,3,8,12] W[4,3,7,5] B[4]: y = Conv<strides=[2,2], pads=[3,2,3,2]>(x, W, B)",
    "x[1,1,12,12] W[2,1,5,5]: y = Conv<strides=[3,3]>(x, W)",
)
def stem_on_blocks(m: Match, op: Sketch) -> Value:
    (width, channels, *kernel), image = fixed_shape(m.w), np.array(fixed_shape(m.x, 2))
    (block,), before = set(m.setting("strides", [1])), np.array(m.setting("pads", [0] * 4)[:2])
    require(len(kernel) == 2, 1 < block <= min(kernel), is_finite(m.x))
    require(m.x.dtype in NPU_FLOATS, not any(image % block), m.setting("group") == 1, m.setting("auto_pad") == "NOTSET")
    require(set(m.setting("dilations", [1])) == {1}, before.min() >= 0)
    lead = -before % block
    taps = -(-(lead + kernel) // block)
    start, made = (before + lead) // block, np.array(fixed_shape(m.root.result, 2))
    end = made - 1 + taps - start - image // block
    require(end.min() >= 0)

    def stacked(weight: Array) -> Array:
        wide = np.pad(weight, [(0, 0), (0, 0), *zip(lead, taps * block - lead - kernel, strict=True)])
        return wide.reshape(width, channels, taps[0], block, taps[1], block).transpose(0, 3, 5, 1, 2, 4)

    weight = op.derived(m.w, stacked, (width, channels * block**2, *taps.tolist()))
    pads, blocks = [*start.tolist(), *end.tolist()], op.SpaceToDepth(m.x, blocksize=block)
    return op.like(m.root, blocks, weight, kernel_shape=taps.tolist(), strides=None, pads=pads)
