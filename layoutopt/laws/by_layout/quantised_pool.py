"""onnxruntime's quantised pools have a flag for where the channels are."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import Signature, labels_of


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    labels = labels_of(node)
    if len(labels) < 3:
        return []
    flipped = f"a{labels[-1]}{labels[1:-1]}" if node.attributes.get("channels_last") else f"a{labels[2:]}b"
    return [Signature((labels,), (labels,), whole=labels, grouping=f"[{flipped}]")]


def _emit(emitter: Emitter) -> list[Value | None]:
    inputs = [value and emitter.operand(slot) for slot, value in enumerate(emitter.node.inputs)]
    return emitter.repeat(
        inputs, emitter.result_shape, channels_last=int(not emitter.node.attributes.get("channels_last"))
    )


QUANTISED_POOL = LayoutLaw(
    form=Form("quantised_pool", "a quantised pool of onnxruntime's with its channels on the other side"),
    of=("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool"),
    signatures=_signatures,
    emit=_emit,
    introduces=(),
)
