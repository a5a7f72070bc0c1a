"""A linear layer on the channels of an image, as a 1x1 Conv."""

from dataclasses import replace

from onnx import TensorProto

from layoutopt.algebra.sizes import is_positive, product
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import codes_behind
from layoutopt.laws.by_layout.products import after_the_sum, as_linear, is_quantised
from layoutopt.rules.contractions import around_the_sum, data_slot
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Signature


def _as_conv(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    if "Conv" in limits.channels_last or limits.max_rank < 3:
        return []
    linear = as_linear(node, own)
    is_weight = linear.width and (codes_behind(linear.matrix) or linear.matrix).is_constant
    return [linear.with_weight_first] if is_weight and linear.data.dtype in _TYPES else []


def _plain(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    return [] if is_quantised(node) else _as_conv(node, own, limits)


def _quantised(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    return _as_conv(node, own, limits) if codes_behind(node.operand(0)) and codes_behind(node.operand(1)) else []


def _is_an_image(frame: Frame, layout: Layout, limits: Limits) -> bool:
    """Unlike a MatMul, a Conv fails on an empty one."""
    area = product(after_the_sum(frame, layout))
    return area != 1 and is_positive(area)


def _emit(emitter: Emitter) -> Value:
    data = data_slot(emitter.frame)
    before, depth, space = around_the_sum(emitter.frame, emitter.layout)
    if len(space) > min(3, emitter.limits.max_rank - 2):
        space = (product(space),)
    weight = emitter.frame.shape(1 - data, emitter.layout)
    operands = [
        emitter.operand(data, (product(before), depth, *space)),
        emitter.operand(1 - data, weight + (1,) * len(space)),
    ]
    return emitter.finish("Conv", operands, (product(before), weight[0], *space), kernel_shape=[1] * len(space))


_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)
CONV_1X1 = LayoutLaw(
    form=Form("conv_1x1", "a linear layer as a 1x1 Conv"),
    of=("MatMul",),
    signatures=_plain,
    allowed=_is_an_image,
    emit=_emit,
    introduces=("Conv", "Reshape"),
    disruption=lambda frame, layout: 2 if len(after_the_sum(frame, layout)) > 1 else 3,  # a MatMul suits a sequence
)
QUANTISED_CONV = replace(
    CONV_1X1,
    form=Form("quantised_conv", "a quantised linear layer as a 1x1 Conv"),
    signatures=_quantised,
    introduces=("Conv", "Reshape", "DequantizeLinear", "QuantizeLinear"),
)
