"""Types and shapes behind onnxruntime's own operators, for which ONNX has no schemas."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from onnx import TensorProto

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Expressions, Shape, quotient
from layoutopt.graph.model import Node
from layoutopt.rules.signature import shape_of
from layoutopt.shapes.standard import Facts, Partial
from layoutopt.shapes.symbolic import HANDLERS, broadcast

_Shapes: TypeAlias = Callable[[Node, Expressions], list[Partial | None]]

_TYPED_LIKE = {
    **dict.fromkeys(["DequantizeLinear", "QLinearWhere", "QLinearConcat"], 1),
    **dict.fromkeys(["QuantizeLinear", "EmbedLayerNormalization", "GatherBlockQuantized", "MatMulIntegerToFloat"], 2),
    "QAttention": 3,
    "QGemm": 8,
}


def result_type(node: Node) -> int:
    """Of the first result."""
    like = node.input(_TYPED_LIKE.get(node.op_type, 0))
    return (
        like.dtype if like else {"QGemm": TensorProto.FLOAT, "QuantizeLinear": TensorProto.UINT8}.get(node.op_type, 0)
    )


def facts_of(node: Node, expressions: Expressions) -> list[Facts]:
    """A further result has the first one's type wherever its shape is given here, unless it is a cache."""
    first, *others = SHAPES[node.op_type](node, expressions)
    dtype = _cache_type(node) if node.op_type == "GroupQueryAttention" else result_type(node)
    return [Facts(result_type(node), first), *(Facts(dtype if shape else 0, shape) for shape in others)]


def _cache_type(node: Node) -> int:
    past = node.input(3)
    return past.dtype if past else 0 if _quantises_its_cache(node) else result_type(node)


def _quantises_its_cache(node: Node) -> bool:
    return any(node.attributes.get(name, "NONE") != "NONE" for name in ("k_quant_type", "v_quant_type"))


def _like_the_input(node: Node, expressions: Expressions) -> list[Partial | None]:
    return [shape_of(node)]


def _skip_norm(node: Node, expressions: Expressions) -> list[Partial | None]:
    return [shape_of(node), None, None, shape_of(node)]


def _as(op_type: str, *slots: int) -> _Shapes:
    """Like a standard operator on these inputs, or on the first two."""

    def shapes(node: Node, expressions: Expressions) -> list[Partial | None]:
        twin = replace(node, op_type=op_type, inputs=[node.input(slot) for slot in slots or (0, 1)])
        return [HANDLERS[op_type](twin, expressions)]

    return shapes


def _image(shapes: _Shapes) -> _Shapes:
    def on_either_side(node: Node, expressions: Expressions) -> list[Partial | None]:
        if not node.attributes.get("channels_last"):
            return shapes(node, expressions)
        vector = orders.channels_last(len(shape_of(node)))
        first = replace(node.operand(), shape=orders.permute(shape_of(node), orders.invert(vector)))
        return [s and tuple(s[axis] for axis in vector) for s in shapes(replace(node, inputs=[first]), expressions)]

    return on_either_side


def _product(second: int) -> _Shapes:
    def shapes(node: Node, expressions: Expressions) -> list[Partial | None]:
        a, b, get = shape_of(node), shape_of(node, second), node.attributes.get
        if min(len(a), len(b)) < 2 or get("transBatchA") or get("transBatchB"):
            return [None]
        return [
            (*broadcast([a[:-2], b[:-2]], expressions), a[-1 if get("transA") else -2], b[-2 if get("transB") else -1])
        ]

    return shapes


def _attention(node: Node, expressions: Expressions) -> list[Partial | None]:
    hidden = node.attributes.get("qkv_hidden_sizes", [quotient(shape_of(node, 1)[-1], 3)])[-1]
    return [(*shape_of(node)[:2], hidden)]


def _multi_head(node: Node, expressions: Expressions) -> list[Partial | None]:
    values = shape_of(node, 2) if node.input(2) else ()
    return [(*shape_of(node)[:2], values[1] * values[3] if len(values) == 4 else values[-1] if values else None)]


def _grouped_query(node: Node, expressions: Expressions) -> list[Partial | None]:
    (batch, tokens, hidden), heads = shape_of(node), node.attributes.get("num_heads", 0)
    shared = node.attributes.get("kv_num_heads", 0)
    size = quotient(hidden, heads if node.input(1) else heads + 2 * shared)
    stored = size if node.attributes.get("kv_cache_bit_width", 0) in (0, 8) else None  # fewer bits are packed
    return [(batch, tokens, size and size * heads), *[(batch, shared, None, stored)] * 2]


def _packed_product(node: Node, expressions: Expressions) -> list[Partial | None]:
    return [(*shape_of(node)[:-1], node.attributes.get("N" if node.attributes.get("transB", 1) else "K"))]


def _embedding(node: Node, expressions: Expressions) -> list[Partial | None]:
    shape: Shape = (*shape_of(node), shape_of(node, 2)[-1])
    return [shape, None, shape]


def _gather_blocks(node: Node, expressions: Expressions) -> list[Partial | None]:
    """Bytes may hold several elements each."""
    data, axis = shape_of(node), node.attributes.get("gather_axis", 0) % len(shape_of(node))
    packed = 8 // node.attributes.get("bits", 4) if node.operand().dtype == TensorProto.UINT8 else 1
    data = (*data[:-1], data[-1] * packed)
    return [(*data[:axis], *shape_of(node, 1), *data[axis + 1 :])]


_ALIKE = "BiasAdd BiasSoftmax BiasGelu FastGelu GroupNorm MoE QLinearSoftmax QMoE RotaryEmbedding SkipGroupNorm"
SHAPES: dict[str, _Shapes] = {
    **dict.fromkeys([*_ALIKE.split(), "QuantizeLinear", "DequantizeLinear"], _like_the_input),
    **dict.fromkeys(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], _skip_norm),
    **dict.fromkeys(["DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "MatMulIntegerToFloat"], _product(second=1)),
    **dict.fromkeys(["MatMulBnb4", "MatMulNBits"], _packed_product),
    **dict.fromkeys(["Attention", "QAttention"], _attention),
    "BiasSplitGelu": lambda node, expressions: [(*shape_of(node)[:-1], quotient(shape_of(node)[-1], 2))],
    "EmbedLayerNormalization": _embedding,
    "FusedConv": _as("Conv"),
    "GatherBlockQuantized": _gather_blocks,
    "GroupQueryAttention": _grouped_query,
    "MultiHeadAttention": _multi_head,
    "QGemm": _product(second=3),
    "QLinearAveragePool": _image(_as("AveragePool", 0)),
    "QLinearConcat": lambda node, expressions: _as("Concat", *range(2, len(node.inputs), 3))(node, expressions),
    "QLinearGlobalAveragePool": _image(lambda n, e: [(*shape_of(n)[:2], *[1] * (len(shape_of(n)) - 2))]),
}
