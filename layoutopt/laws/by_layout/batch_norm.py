"""BatchNormalization as a scale and a shift, which take the channels on any axis."""

import numpy as np
from onnx import TensorProto

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import image_of, is_plain_float, with_calls
from layoutopt.rules.signature import Signature

_STATISTICS = (1, 2, 3, 4)


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image, vectors = image_of(node), [node.input(slot) for slot in _STATISTICS]
    if node.attributes.get("training_mode") or node.operand().dtype not in FLOATS or not is_plain_float(node):
        return []
    if not all(vector and vector.weight and vector.shape == (image.sizes["c"],) for vector in vectors):
        return []
    labels, shapes = image.labels(), tuple((slot, image.per_channel) for slot in _STATISTICS)
    return [Signature((labels,) * 5, (labels,), kernel="scale_and_shift", cut_shapes=shapes)]


def _emit(emitter: Emitter) -> Value:
    builder, x = emitter.builder, emitter.operand(0)
    gain, shift, mean, variance = (emitter.operand(slot).array().astype(np.float64) for slot in _STATISTICS)
    with np.errstate(all="ignore"):
        gain = gain / np.sqrt(variance + emitter.node.attributes.get("epsilon", 1e-5))
        if x.dtype == TensorProto.FLOAT16:  # too few digits to take a large mean off afterwards
            x = builder.add("Sub", [x, builder.constant(builder.typed(mean, x.dtype), "mean")])
        else:
            shift = shift - mean * gain
        gains, shifts = (builder.constant(builder.typed(numbers, x.dtype), "affine") for numbers in (gain, shift))
    return emitter.finish("Add", [builder.add("Mul", [x, gains]), shifts], emitter.result_shape)


BATCH_NORM = LayoutLaw(
    form=Form("batch_norm_as_affine", "BatchNormalization as a Mul and an Add"),
    of=with_calls("BatchNormalization"),
    signatures=_signatures,
    emit=_emit,
    introduces=("Mul", "Add", "Sub"),
)
