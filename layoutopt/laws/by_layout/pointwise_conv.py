"""A 1x1 Conv as the matrix product that it is, which takes the channels on any axis."""

from layoutopt.algebra.sizes import product
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import image_of, is_everywhere, is_plain_float, with_calls
from layoutopt.rules.signature import Signature, shape_of


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image, weight = image_of(node), node.operand(1)
    is_pointwise = set(shape_of(node, 1)[2:]) == {1} and is_everywhere(node, "strides", 1)
    if not (is_pointwise and is_everywhere(node, "pads", 0) and node.attributes.get("group", 1) == 1):
        return []
    if not (weight.is_constant and weight.dtype in FLOATS and is_plain_float(node)):
        return []
    signature = Signature((image.labels(), "oc", "o"), (image.labels("o"),), cut_shapes=((1, shape_of(node, 1)[:2]),))
    return [signature._replace(grouping=f"(n{image.space}[(o)(c)])", kernel="conv_product", works_on="c")]


def _emit(emitter: Emitter) -> Value:
    labels, sizes = zip(*emitter.frame.axes(0, emitter.layout), strict=True)
    at, (width, depth) = labels.index("c"), emitter.frame.shape(1, emitter.layout)
    before, after = sizes[:at], product(sizes[at + 1 :])
    if after == 1:
        layout = tuple(sorted(emitter.layout, key=lambda piece: piece.label != "c"))
        operands, ends = [emitter.operand(0, (*before, depth)), emitter.weight(1, layout, (depth, width))], [width]
    else:
        operands, ends = [emitter.operand(1), emitter.operand(0, (*before, depth, after))], [width, after]
    shape = (*before, *ends)
    if not emitter.node.input(2):
        return emitter.finish("MatMul", operands, shape)
    bias = emitter.operand(2, (width, 1)[: len(ends)])
    return emitter.finish("Add", [emitter.builder.add("MatMul", operands, shape=shape), bias], shape)


POINTWISE_CONV = LayoutLaw(
    form=Form("conv_as_matmul", "a 1x1 Conv as a MatMul"),
    of=with_calls("Conv"),
    signatures=_signatures,
    emit=_emit,
    introduces=("MatMul", "Add", "Reshape"),
    disruption=lambda frame, layout: 4,
)
