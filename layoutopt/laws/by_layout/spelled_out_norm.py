"""LayerNormalization or RMSNormalization on any axes, as reductions."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.normalising import INTRODUCES, first_input_normalised
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    dtypes = {value.dtype for value in node.inputs if value}
    if own is None or node.op_type in limits.last_axis or any(node.outputs[1:]) or len(dtypes) > 1 or dtypes - FLOATS:
        return []
    return [Signature(own.inputs[:1] * 3, own.outputs[:1], works_on=own.works_on)]


def _emit(emitter: Emitter) -> Value:
    builder, node = emitter.builder, emitter.node
    x = first_input_normalised(emitter, centred=node.op_type == "LayerNormalization")
    if not node.input(2):
        return emitter.finish("Mul", [x, emitter.operand(1)], emitter.result_shape)
    return emitter.finish(
        "Add", [builder.add("Mul", [x, emitter.operand(1)]), emitter.operand(2)], emitter.result_shape
    )


SPELLED_OUT_NORM = LayoutLaw(
    form=Form("spelled_out_norm", "a normalisation off the last axes, as reductions"),
    of=("LayerNormalization", "RMSNormalization"),
    signatures=_signatures,
    emit=_emit,
    introduces=INTRODUCES,
)
