"""A linear layer whose result is only sliced, such as one for Q, K and V together, becomes one per slice."""

from typing import NamedTuple

import numpy as np

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import Shape
from layoutopt.graph.editor import Editor, reshape_target
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Array, Node, Value
from layoutopt.graph.pieces import resized
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.signature import result_shape
from layoutopt.substitutions.projections import PICKERS, Projection, moved, picks, trace
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits


class _Slice(NamedTuple):
    result: Value
    columns: Array
    shape: Shape
    """Before the Transposes."""


class _Division(NamedTuple):
    projection: Projection
    slices: list[_Slice]
    perm: PermuteVector


def _find(node: Node, index: Index, limits: Limits) -> _Division | None:
    found, pickers = trace(node.operand(), index), index.data_readers(node.operand())
    if not found or found[0].product.attributes.get("group", 1) != 1:
        return None
    projection, (source, *way) = found
    movers = [value.producer for value in way if value.producer]
    if any(len(index.data_readers(mover.operand())) > 1 for mover in movers):
        return None
    columns, shape = projection.columns, source.shape or ()
    while movers and movers[0].is_a(*RESHAPES):
        columns, shape = moved(columns, movers[0])[movers[0].result], result_shape(movers.pop(0))
    perm = orders.identity(len(shape))
    for mover in movers:
        if not (mover.is_a("Transpose") and (step := mover.attributes.get("perm"))):
            return None
        perm = orders.compose(perm, step)
    slices = []
    for picker in pickers:
        if not (
            picker and picker.is_a(*PICKERS) and picker.scope is source.scope and picker.operand() is node.operand()
        ):
            return None
        axis, places = picks(picker)
        if columns.shape[perm[axis]] != shape[perm[axis]] or borders_quantisers([projection.product, picker], index):
            return None
        for result, at in zip(picker.outputs, places, strict=True):
            if result and index.data_readers(result):
                slices.append(
                    _Slice(result, np.take(columns, at, perm[axis]).ravel(), resized(shape, perm[axis], at.size))
                )
    taken = np.concatenate([np.zeros(0), *(piece.columns for piece in slices)])
    is_division = columns.size == projection.columns.size and len(slices) > 1 and len(set(taken)) == len(taken)
    is_spelled = all(piece.columns.size and _is_spelled(piece, projection, perm) for piece in slices)
    return _Division(projection, slices, perm) if is_division and is_spelled and not _are_heads(slices, index) else None


def _is_spelled(piece: _Slice, projection: Projection, perm: PermuteVector) -> bool:
    made = resized(projection.last.result.shape, projection.axis, piece.columns.size)
    steps = [(made, piece.shape), (orders.permute(piece.shape, perm), piece.result.shape or ())]
    return all(reshape_target(*step) is not None for step in steps)


def _are_heads(slices: list[_Slice], index: Index) -> bool:
    """Attention per head is faster with one projection."""
    uses = {(r.op_type, r.inputs.index(piece.result)) for piece in slices for r in index.readers[piece.result]}
    return len(uses) == 1 and uses.pop()[0] in ("MatMul", "Transpose")


def _taken(value: Value, columns: Array, axis: int, editor: Editor) -> Value:
    assert value.weight
    shape = list(value.weight.shape)
    shape[axis] = columns.size
    return editor.weight("layoutopt_columns", value.weight.mapped(lambda w: np.take(w, columns, axis), tuple(shape)))


def _apply(division: _Division, editor: Editor) -> None:
    projection, slices, perm = division
    product, bias = projection.product, projection.bias
    for result, columns, shape in slices:
        made = resized(product.result.shape, projection.axis, columns.size)
        inputs = [product.operand(), _taken(projection.weight, columns, projection.weight_axis, editor)]
        biases = [_taken(bias, columns, int(np.argmax(bias.array().shape)), editor)] if bias else []
        if projection.last is product:
            value = editor.like(product, [*inputs, *biases], made)
        else:
            value = editor.add("Add", [editor.like(product, inputs, made), *biases], shape=made)
        value = editor.transpose(editor.reshape(value, shape), perm)
        editor.replace(result, editor.reshape(value, result.shape or ()))


SPLIT_PROJECTION = Substitution(
    family=Family("split_projection", "a linear layer that is only sliced, as one per slice", default=False),
    at=PICKERS,
    find=_find,
    apply=_apply,
    introduces=("Reshape",),
)
