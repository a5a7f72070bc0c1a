"""A MatMul with its operands swapped, as the transpose of AB is the product of those of B and A."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.products import as_linear, is_quantised
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    if own is None or is_quantised(node):
        return []
    if not own.kernel:  # both operands have batch axes
        return [own._replace(grouping=own.grouping.replace("(m)(k)(n)", "(n)(k)(m)"))]
    return [as_linear(node, own).with_weight_last] if "A" in (own.inputs[1] or "") else []


def _emit(emitter: Emitter) -> Value:
    return emitter.finish("MatMul", [emitter.operand(1), emitter.operand(0)], emitter.result_shape)


SWAPPED_MATMUL = LayoutLaw(
    form=Form("swapped_matmul", "a MatMul with its operands swapped"),
    of=("MatMul",),
    signatures=_signatures,
    emit=_emit,
    introduces=(),
)
