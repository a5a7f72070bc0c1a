"""An Einsum on operands in any layout, by its equation. Runtimes know few equations besides the exporters' own."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.rules.contractions import einsum_terms
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    inputs, output = einsum_terms(node)
    if any(len(set(term)) != len(term) for term in inputs):
        return []
    return [Signature(inputs, (output,), whole="".join(inputs))]


def _emit(emitter: Emitter) -> Value:
    *inputs, output = (emitter.frame.labels(slot, emitter.layout) for slot in emitter.frame.operands)
    operands = [emitter.operand(slot) for slot in range(len(inputs))]
    return emitter.finish("Einsum", operands, emitter.result_shape, equation=f"{','.join(inputs)}->{output}")


EINSUM_EQUATION = LayoutLaw(
    form=Form("einsum_equation", "an Einsum with another equation, which MNN gets wrong", default=False),
    of=("Einsum",),
    signatures=_signatures,
    emit=_emit,
    introduces=(),
    disruption=lambda frame, layout: 1,
)
