"""Attention and RotaryEmbedding take [batch, heads, tokens, size], or [batch, tokens, heads * size]."""

from layoutopt.algebra.sizes import Shape, quotient
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import NotProvenError, Signature, shape_of

# The attribute that counts each input's heads when they are merged.
_COUNTS = {"Attention": ("q_num_heads", "kv_num_heads", "kv_num_heads"), "RotaryEmbedding": ("num_heads",)}
# Queries, keys and values, and last the result: `h` and `g` count heads, `s` and `t` tokens.
_HEADS_FIRST = {"Attention": ("bhsd", "bgtd", "bgte", "bhse"), "RotaryEmbedding": ("bhsd", "bhsd")}


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    counts, (*inputs, result) = _COUNTS[node.op_type], _HEADS_FIRST[node.op_type]
    shapes, made = [shape_of(node, slot) for slot in range(len(counts))], node.result.shape or ()
    labels = "bstghde" if len(counts) > 1 else "bshd"
    if all(len(shape) == 4 and isinstance(shape[1], int) for shape in (*shapes, made)):
        return [Signature(tuple(inputs), (result,), whole=labels, grouping=f"[{labels}]")]
    heads = [node.attributes.get(name, 0) for name in counts]
    cuts = [(slot, _cut(shape, heads[slot])) for slot, shape in enumerate(shapes)]
    cuts.append((len(node.inputs), _cut(made, heads[0])))
    *inputs, result = (term[0] + term[2] + term[1] + term[3] for term in (*inputs, result))
    grouping = "[bghstde]" if len(counts) > 1 else "[bhsd]"
    return [Signature(tuple(inputs), (result,), whole=labels, grouping=grouping, cut_shapes=tuple(cuts))]


def _cut(shape: Shape, heads: int) -> Shape:
    if len(shape) != 3 or not (size := quotient(shape[2], heads)):
        raise NotProvenError
    return (*shape[:2], heads, size)


def _emit(emitter: Emitter) -> list[Value | None]:
    counts, is_merging = _COUNTS[emitter.node.op_type], not emitter.frame.signature.cut_shapes
    shapes = {slot: emitter.frame.shape(slot, emitter.layout) for slot in emitter.frame.operands}
    heads = {name: shapes[slot][2] if is_merging else None for slot, name in enumerate(counts)}
    if is_merging:
        shapes = {slot: (*shape[:2], shape[2] * shape[3]) for slot, shape in shapes.items()}
    inputs = [value and emitter.operand(slot, shapes.get(slot)) for slot, value in enumerate(emitter.node.inputs)]
    return emitter.repeat(inputs, shapes[emitter.frame.first_output], **heads)


MERGED_HEADS = LayoutLaw(
    form=Form("merged_heads", "Attention or RotaryEmbedding with its heads merged in the last axis, or apart"),
    of=tuple(_COUNTS),
    signatures=_signatures,
    emit=_emit,
    introduces=("Reshape",),
)
