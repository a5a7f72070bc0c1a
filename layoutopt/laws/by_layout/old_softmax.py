"""Before opset 13, a Softmax takes only the last axes. Its formula takes any."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import is_plain_float
from layoutopt.rules.signature import FirstOf, Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    if own is None or node.operand().dtype not in FLOATS or not is_plain_float(node):
        return []
    trailing = [parameter.labels for parameter in own.parameters if isinstance(parameter, FirstOf)]
    return [Signature(own.inputs, own.outputs, kernel="softmax_formula", works_on=labels) for labels in trailing]


def _emit(emitter: Emitter) -> Value:
    builder, axes, x = emitter.builder, emitter.working_axes, emitter.operand(0)
    shifted = builder.add("Sub", [x, builder.on_axes("ReduceMax", x, axes)])
    powers = builder.add("Exp", [shifted])
    total = builder.on_axes("ReduceSum", powers, axes)
    if emitter.node.op_type == "Softmax":
        return emitter.finish("Div", [powers, total], emitter.result_shape)
    return emitter.finish("Sub", [shifted, builder.add("Log", [total])], emitter.result_shape)


OLD_SOFTMAX = LayoutLaw(
    form=Form("old_softmax", "before opset 13, a Softmax off the last axes as its formula"),
    of=("Softmax", "LogSoftmax"),
    signatures=_signatures,
    emit=_emit,
    introduces=("ReduceMax", "Sub", "Exp", "ReduceSum", "Div", "Log"),
    disruption=lambda frame, layout: 4,
)
