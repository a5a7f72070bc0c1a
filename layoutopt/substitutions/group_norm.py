"""A spelled-out GroupNorm or InstanceNorm as PyTorch exports it: InstanceNormalization of `[batch, groups, -1]`."""

import numpy as np
from onnx import TensorProto

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import fixed, product
from layoutopt.algebra.steps import merged
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.substitutions.moments import REDUCTIONS, Norm, norm_from
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits


def _find(node: Node, index: Index, limits: Limits) -> Norm | None:
    norm = norm_from(node, index)
    if not norm or 0 in norm.axes or not fixed((norm.x.shape or ())[1:]) or norm.x.dtype == TensorProto.DOUBLE:
        return None
    return norm if len(norm.axes) > 1 or not norm.is_per_feature else None


def _channels_first(norm: Norm) -> PermuteVector:
    """The batch, the groups, the channels within a group, and then the space."""
    kept = [axis for axis in range(norm.rank) if axis not in norm.axes]
    return (*kept, *sorted(norm.axes, key=lambda axis: axis < kept[-1]))


def _transposed(value: Value, perm: PermuteVector, editor: Editor) -> Value:
    """As an image, whose channels are one axis."""
    if perm == orders.identity(len(perm)):
        return value
    shape, perm = merged(value.shape or (), perm, max(len(perm) - 1, 4))
    return editor.transpose(editor.reshape(value, shape), perm)


def _apply(norm: Norm, editor: Editor) -> None:
    perm = _channels_first(norm)
    shape = orders.permute(norm.x.shape or (), perm)
    x = _transposed(norm.x, perm, editor)
    grouped = (shape[0], product(shape[1 : -len(norm.axes)]), product(shape[-len(norm.axes) :]))
    ones = np.ones(fixed(grouped[1:2]) or ())
    inputs = [editor.reshape(x, grouped), editor.array(ones, x, "ones"), editor.array(0 * ones, x, "zeros")]
    result = editor.add("InstanceNormalization", inputs, shape=grouped, epsilon=norm.epsilon)

    # Gain and shift meet an image again: the leading axes along which they vary are its channels.
    sizes = np.broadcast_shapes(norm.gain.shape, norm.shift.shape)
    end = max([2, *(at + 1 for at, axis in enumerate(perm) if sizes[axis] > 1)])
    image = (shape[0], product(shape[1:end]), *shape[end:])
    result, channels, units = editor.reshape(result, image), fixed(shape[1:end]) or (), (1,) * len(shape[end:])
    for op_type, numbers, neutral in (("Mul", norm.gain, 1), ("Add", norm.shift, 0)):
        if np.any(numbers != neutral):
            spread = np.broadcast_to(numbers.transpose(perm), (len(numbers), *channels, *units))
            operand = editor.array(spread.reshape(len(numbers), -1, *units), x, "affine")
            result = editor.add(op_type, [result, operand], shape=image)
    back = _transposed(editor.reshape(result, shape), orders.invert(perm), editor)
    editor.replace(norm.result, editor.reshape(back, norm.x.shape or ()))


GROUP_NORM = Substitution(
    family=Family("group_norm", "a spelled-out GroupNorm as InstanceNormalization", default=False),
    at=REDUCTIONS,
    find=_find,
    apply=_apply,
    introduces=("InstanceNormalization", "Reshape", "Transpose", "Mul", "Add"),
)
