"""A Gemm takes either operand transposed, and with the two swapped it yields the transposed result."""

import itertools
from dataclasses import replace
from functools import cache

from onnx import TensorProto

from layoutopt.algebra.sizes import product
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.products import as_linear, is_quantised
from layoutopt.rules.contractions import K, N, around_the_sum, data_slot
from layoutopt.rules.signature import Signature, shape_of


def _signatures(node: Node, own: Signature | None, *, swapped: bool) -> list[Signature]:
    linear = as_linear(node, _without_batch(node) or own)
    if node.op_type == "MatMul" and not (linear.width and linear.data.dtype in FLOATS):
        return []
    if (swapped or node.op_type == "MatMul") and is_quantised(node):
        return []
    bias = node.input(2)
    if swapped and bias and _beta(node) != 1 and not (bias.weight and bias.dtype != TensorProto.FLOAT16):
        return []
    plain = linear.with_weight_last._replace(kernel=own.kernel if own else "")
    return _flipped(plain, linear.matrix_slot, len(node.inputs), swapped)


def _without_batch(node: Node) -> Signature | None:
    """A product of two single matrices, such as attention with one head."""
    first, second = shape_of(node, 0), shape_of(node, 1)
    if min(len(first), len(second)) <= 2 or {*first[:-2], *second[:-2]} != {1}:
        return None
    shapes = enumerate([first[-2:], second[-2:], (first[-2], second[-1])])
    return Signature(("Ak", "kn"), ("An",), kernel="product", cut_shapes=tuple(shapes))


def _beta(node: Node) -> float:
    return float(node.attributes.get("beta", 1))


def _is_risky(node: Node, way: Signature) -> bool:
    """Whether it is `Gemm<transA=1>(x, constant)`, for which MNN gives wrong values."""
    matrix, flipped = int("A" in (way.inputs[0] or "")), dict(way.fronts)
    if len(node.inputs) in flipped:  # the operands are swapped
        return matrix not in flipped and not node.operand(1 - matrix).varies
    return 1 - matrix in flipped and not node.operand(matrix).varies


def _safe(node: Node, own: Signature | None, *, swapped: bool) -> list[Signature]:
    return [way for way in _signatures(node, own, swapped=swapped) if not _is_risky(node, way)]


def _on_a_transposed_weight(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    maker = node.operand(1).producer
    if not (maker and maker.is_a("Transpose") and maker.operand().weight):
        return []
    return [way for way in _safe(node, own, swapped=False) if way.fronts == ((1, N),)]


@cache
def _flipped(plain: Signature, matrix: int, result: int, swapped: bool) -> list[Signature]:
    swap = tuple((slot, N) for slot in range(2, result + 1) if swapped)  # the bias follows the result
    flips = itertools.product([(), ((1 - matrix, K),)], [(), ((matrix, N),)])
    return [plain._replace(fronts=(*data, *weight, *swap)) for data, weight in flips]


def _emit(emitter: Emitter) -> Value:
    data = data_slot(emitter.frame)
    before, depth, after = around_the_sum(emitter.frame, emitter.layout)
    rows, width = product(before + after), emitter.frame.operands[1 - data].sizes[N]
    flip_data, flip_matrix, swap = (
        bool(emitter.frame.operands[s].front) for s in (data, 1 - data, emitter.frame.first_output)
    )
    operands = [emitter.operand(data, (depth, rows) if flip_data else (rows, depth)), emitter.operand(1 - data)]
    flips = [flip_data, flip_matrix]
    if swap:
        operands, flips = operands[::-1], [not flip for flip in flips[::-1]]
    if emitter.node.input(2):
        operands.append(emitter.operand(2))
    elif emitter.builder.opset < 11:
        operands.append(emitter.builder.scalar(0, operands[0].dtype, "zero"))
    attributes = {name: value for name, value in emitter.node.attributes.values.items() if name in ("alpha", "beta")}
    if swap and emitter.node.input(2) and _beta(emitter.node) != 1:  # MNN gets `beta` wrong on a bias per row
        bias = operands[2].array()
        operands[2] = emitter.builder.constant((bias * attributes.pop("beta")).astype(bias.dtype), "bias")
    attributes |= {name: 1 for name, flip in zip(("transA", "transB"), flips, strict=True) if flip}
    return emitter.finish("Gemm", operands, (width, rows) if swap else (rows, width), **attributes)


GEMM = LayoutLaw(
    form=Form("gemm", "a product as a Gemm that reads an operand transposed"),
    of=("MatMul", "Gemm"),
    signatures=lambda node, own, limits: _safe(node, own, swapped=False),
    emit=_emit,
    introduces=("Gemm", "Reshape"),
    disruption=lambda frame, layout: 4,
)
SWAPPED_GEMM = replace(
    GEMM,
    form=Form("swapped_gemm", "a product as a Gemm with its operands swapped"),
    signatures=lambda node, own, limits: _safe(node, own, swapped=True),
)
GEMM_ON_TRANSPOSED_DATA = replace(
    GEMM,
    form=Form("gemm_on_transposed_data", "`Gemm<transA=1>(x, constant)`, which MNN gets wrong", default=False),
    signatures=lambda node, own, limits: [way for way in _signatures(node, own, swapped=False) if _is_risky(node, way)],
)
TIED_WEIGHT = replace(
    GEMM,
    form=Form("tied_weight", "a Gemm that shares its weight with another reader"),
    of=("MatMul",),
    signatures=_on_a_transposed_weight,
)
