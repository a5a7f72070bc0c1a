"""A linear layer on an axis other than the last, as the weight times the data."""

from layoutopt.algebra.sizes import product
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.products import after_the_sum, as_linear, is_quantised
from layoutopt.rules.contractions import around_the_sum, data_slot
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    return [] if is_quantised(node) else [as_linear(node, own).with_weight_first]


def _emit(emitter: Emitter) -> Value:
    data = data_slot(emitter.frame)
    before, depth, after = around_the_sum(emitter.frame, emitter.layout)
    weight = emitter.operand(1 - data)
    operands = [weight, emitter.operand(data, (*before, depth, product(after)))]
    return emitter.finish("MatMul", operands, (*before, *(weight.shape or ())[:-1], product(after)))


WEIGHT_FIRST = LayoutLaw(
    form=Form("weight_first", "a linear layer as the weight times the data"),
    of=("MatMul",),
    signatures=_signatures,
    allowed=lambda frame, layout, limits: product(after_the_sum(frame, layout)) != 1,
    emit=_emit,
    introduces=("Reshape",),
    disruption=lambda frame, layout: 2 if len(after_the_sum(frame, layout)) == 1 else 3,  # an image needs a Reshape
)
