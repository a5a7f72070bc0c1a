"""A spelled-out GroupNorm or InstanceNorm as PyTorch exports it: InstanceNormalization of `[batch, groups, -1]`."""

import math

import numpy as np

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import product
from layoutopt.algebra.steps import merged
from layoutopt.engine import RESHAPES, Array, Form, Match, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, known_shape, length, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.fusion import group_norm_at
from layoutopt.laws.moments import REDUCTIONS, SPELLED_OUT, norm_from


@law(
    Form("group_norm", "a spelled-out GroupNorm as InstanceNormalization", default=False),
    Op(REDUCTIONS, ...),
    "x[2,4,5,3,2] G[3,2] B[3,2]:" + SPELLED_OUT.format([1, 2, 4]),
    "x[2,3,4,5] G[5] B[3,1,1]:" + SPELLED_OUT.format([2, 3]),
    stage=Stage.RECOGNISE,
)
def group_norm(m: Match, op: Sketch) -> Replacement:
    norm = norm_from(m.root, m.index)
    require(0 not in norm.axes, norm.x.dtype in NPU_FLOATS, len(norm.axes) > 1 or not norm.is_per_feature)
    kept = [axis for axis in range(norm.rank) if axis not in norm.axes]
    perm = (*kept, *sorted(norm.axes, key=lambda axis: axis < kept[-1]))  # batch, groups, their channels, space
    batch, sizes = known_shape(norm.x)[0], [fixed_shape(norm.x, 1)[axis - 1] for axis in perm[1:]]
    groups = math.prod(sizes[: len(kept) - 1])
    x = op.reshape(_transposed(norm.x, perm, op), (batch, groups, product(sizes[len(kept) - 1 :])))
    y = op.InstanceNormalization(x, np.ones(groups), np.zeros(groups), epsilon=norm.epsilon)

    # Where gain and shift vary along the leading axes alone, those are the channels of an image.
    varying = np.broadcast_shapes(norm.gain.shape, norm.shift.shape)
    end = max([1, *(at for at, axis in enumerate(perm) if varying[axis] > 1)])
    if is_per_channel := math.prod(sizes[:end]) == math.prod(varying) and varying[0] == 1:
        gain, shift = (np.broadcast_to(n, varying).transpose(perm) for n in (norm.gain, norm.shift))
        image, per_channel = (batch, math.prod(sizes[:end]), *sizes[end:]), (1, -1, *[1] * len(sizes[end:]))
        y = _affine(op.reshape(y, image), gain.reshape(per_channel), shift.reshape(per_channel), op)
    y = op.reshape(_transposed(op.reshape(y, (batch, *sizes)), orders.invert(perm), op), known_shape(norm.x))
    return {norm.result: y if is_per_channel else _affine(y, norm.gain, norm.shift, op)}


def _transposed(value: Value, perm: orders.PermuteVector, op: Sketch) -> Value:
    """As an image, whose channels are one axis."""
    if perm == orders.identity(len(perm)):
        return value
    shape, perm = merged(known_shape(value), perm, max(len(perm) - 1, 4))
    return op.transpose(op.reshape(value, shape), perm)


def _affine(x: Value, gain: Array, shift: Array, op: Sketch) -> Value:
    x = op.Mul(x, gain) if np.any(gain != 1) else x
    return op.Add(x, shift) if np.any(shift) else x


_EXPORTED = "r = Reshape({}, [1,2,-1])  n = InstanceNormalization(r, G, B)  "


@law(
    group_norm.form,
    Op("InstanceNormalization", ...),
    "x[1,4,3,5] G[2] B[2]:" + _EXPORTED.format("x") + "y = Reshape(n, [1,4,3,5])",
    "x[1,4,15] G[2] B[2] H[4,1,1]:" + _EXPORTED.format("x") + "s = Reshape(n, [1,4,3,5])  y = Mul(s, H)",
    stage=Stage.RECOGNISE,
    shares=True,
)
def whole_group_norm(m: Match, op: Sketch) -> Replacement:
    """In parts, it runs as one long line, fifty times slower, or does not compile."""
    norm = group_norm_at(m.root, m.index)
    shape, last = known_shape(norm.nodes[2].result), norm.nodes[-1]
    is_reshaped = norm.image.shape != shape or bool(norm.image.producer and norm.image.producer.is_a(*RESHAPES))
    require(
        len(shape) == 4, norm.image.dtype in NPU_FLOATS, all(value and value.is_constant for value in m.root.inputs[1:])
    )
    scales, biases = (m.root.operand(slot).array().astype(np.float64) for slot in (1, 2))
    is_plain = np.all(scales == 1) and not biases.any()
    require(is_reshaped or not norm.is_whole or not is_plain)
    image = _unchanged(op.reshape(norm.image, shape), op) if is_reshaped else norm.image
    rows, ones = op.reshape(image, known_shape(m.root.result)), np.ones((length(last.result, 1), 1, 1))
    given = [node.operand(1) for node in norm.nodes[3:]]
    gain, shift = given[0] if given else ones, given[1] if given[1:] else 0 * ones
    if is_plain:
        return {last.result: op.Add(op.Mul(op.reshape(op.like(m.root, rows), shape), gain), shift)}
    # The fused kernel ignores the scale and bias of each group, so those go into the gain and shift of each channel.
    require(len(ones) % len(scales) == 0, shape[0] == known_shape(rows)[0])
    gains, shifts = (each.array() if isinstance(each, Value) else each for each in (gain, shift))
    plain = op.like(m.root, rows, *(op.operand(np.full(len(scales), n), rows.dtype) for n in (1.0, 0.0)))
    scales, biases = (each.repeat(len(ones) // len(each)).reshape(ones.shape) for each in (scales, biases))
    return {last.result: op.Add(op.Mul(op.reshape(plain, shape), gains * scales), gains * biases + shifts)}


def _unchanged(image: Value, op: Sketch) -> Value:
    """Through a Conv, so that the image is no Reshape's result."""
    channels = length(image, 1)
    return op.Conv(image, op.table((channels, 1, 1, 1), lambda: np.ones(channels), image.dtype), group=channels)
