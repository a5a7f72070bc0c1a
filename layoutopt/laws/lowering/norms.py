"""Normalisations in a shape that the target takes."""

import math

import numpy as np

from layoutopt.engine import Match, Op, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.by_layout.normalising import normalised
from layoutopt.laws.lowering import lowering
from layoutopt.laws.moments import along_last_axis, normalised_in_groups


@lowering(
    "norm_on_one_axis",
    "the same operator with its axes merged",
    Op("LayerNormalization RMSNormalization", "x", "gain", "shift?"),
    "base=qnn x[2,3,4,5] G[4,5] B[4,5]: y = LayerNormalization<axis=-2>(x, G, B)",
)
def norm_on_one_axis(m: Match, op: Sketch) -> Value:
    axis = m.setting("axis") % rank(m.x)
    sizes, affine = fixed_shape(m.x, axis), [m.gain, *filter(None, [m.get("shift")])]
    require(sizes[1:], all(rank(each) <= len(sizes) for each in affine))
    affine = [op.reshape(op.Expand(v, sizes) if v.shape != sizes else v, (math.prod(sizes),)) for v in affine]
    merged = op.reshape(m.x, (*known_shape(m.x)[:axis], math.prod(sizes)))
    return op.reshape(op.like(m.root, merged, *affine, axis=-1), known_shape(m.x))


@lowering(
    "norm_of_an_image",
    "the same operator on an image of rank 4",
    Op("InstanceNormalization BatchNormalization", "x", ...),
    "max_rank=4 x[2,3,2,3,4] G[3] B[3]: r = Relu(x)  y = InstanceNormalization(r, G, B)",
)
def norm_of_an_image(m: Match, op: Sketch) -> Value:
    (batch, channels), (*outer, width) = known_shape(m.x)[:2], fixed_shape(m.x, 2)
    require(outer[1:], m.setting("spatial", 1))
    return op.reshape(op.like(m.root, op.reshape(m.x, (batch, channels, math.prod(outer), width))), known_shape(m.x))


@lowering(
    "groups_as_instances",
    "an InstanceNormalization of the groups",
    Op("GroupNormalization", "x", "gain", "shift"),
    "forbid=GroupNormalization opset=21 x[2,4,3,5] G[4] B[4]: n = GroupNormalization<num_groups=2>(x, G, B)"
    "  y = Add(n, x)",
)
def groups_as_instances(m: Match, op: Sketch) -> Value:
    """Before opset 21, gain and shift are per group."""
    groups, channels = m.setting("num_groups"), length(m.x, 1)
    require(m.x.dtype in NPU_FLOATS)
    each = np.arange(channels) // (channels // length(m.gain, 0))
    gain, shift = (op.reshape(op.Gather(v, each), (channels, *[1] * (rank(m.x) - 2))) for v in (m.gain, m.shift))
    return op.Add(op.Mul(normalised_in_groups(m.x, groups, m.setting("epsilon"), op), gain), shift)


@lowering(
    "standardised",
    "a LayerNormalization of its axes",
    Op("MeanVarianceNormalization", "x"),
    "forbid=MeanVarianceNormalization x[2,3,4,5]: y = MeanVarianceNormalization<axes=[0,2,3]>(x)",
    "forbid=MeanVarianceNormalization opset=13 x[2,3,4,2]: y = MeanVarianceNormalization<axes=[1,2]>(x)",
)
def standardised(m: Match, op: Sketch) -> Value:
    """ONNX adds 1e-9 to the spread, which only keeps 0 / 0 away."""

    def normalise(rows: Value) -> Value:
        if op.opset >= 17 and m.limits.support.ways("LayerNormalization"):
            return op.LayerNormalization(rows, np.ones(length(rows, -1)), epsilon=1e-18)
        return normalised(op, rows, [rank(rows) - 1], 1e-18, centred=True)

    require(m.x.dtype in NPU_FLOATS)
    return along_last_axis(m.x, sorted({axis % rank(m.x) for axis in m.setting("axes")}), normalise, op)
