"""A constant Mul or Div goes up through what only moves data, into the linear layer that made the data."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from layoutopt.files import Weight
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES, constant, matches, op
from layoutopt.graph.model import Array, Node, Value
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.signature import NotProvenError, result_shape
from layoutopt.substitutions.projections import Projection, moved, trace
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

_SCALED = op("Mul Div", "x", constant("scale"))
_HALF = np.finfo(np.float16)


class _Folding(NamedTuple):
    result: Value
    operand: Value
    changed: list[Value]
    projection: Projection
    factors: Array
    """One per column."""


def _find(node: Node, index: Index, limits: Limits) -> _Folding | None:
    match = next(matches(_SCALED, node.result), None)
    if match is None or match["x"].shape != result_shape(node) or index.data_readers(match["x"]) != [node]:
        return None
    for value, below in _sources(match["x"], index):
        with suppress(NotProvenError), np.errstate(all="ignore"):
            if not (found := trace(value, index)):
                continue
            projection, way = found
            scale = match["scale"].array().astype(np.float64) ** (-1 if node.is_a("Div") else 1)
            if below and not (scale.size == 1 and abs(scale.item()) <= 1):  # a larger one could overflow on the way
                continue
            factors = _per_column(projection, way, scale.reshape(()) if scale.size == 1 else scale, index)
            changed = [projection.product.result, *way, *below]
            makers = [node, *(value.producer for value in changed if value.producer)]
            if _stays_in_range(projection, factors) and not borders_quantisers(makers, index):
                return _Folding(node.result, match["x"], changed, projection, factors)
    return None


def _sources(value: Value, index: Index) -> Iterator[tuple[Value, list[Value]]]:
    """The value itself and, as for attention's scores, either operand of its product, with what lies in between."""
    yield value, []
    below = [value]
    while (node := below[-1].producer) and node.is_a("Transpose", *RESHAPES):
        if index.data_readers(node.operand()) != [node]:
            return
        below.append(node.operand())
    if node and node.is_a("MatMul"):
        yield from ((operand, below) for operand in node.inputs if operand and index.data_readers(operand) == [node])


def _per_column(projection: Projection, way: list[Value], scale: Array, index: Index) -> Array:
    """No column that is scaled may reach anything else, and each must be scaled by one number."""
    columns, elsewhere = projection.columns, list[Array]()
    for value, next_value in pairwise(way):
        branches = {v: part for reader in index.data_readers(value) for v, part in moved(columns, reader).items()}
        columns = branches.pop(next_value)
        elsewhere += branches.values()
    columns, scale = np.broadcast_arrays(columns, scale)
    factors = np.ones(projection.columns.size)
    factors[columns] = scale
    if np.any(factors[columns] != scale) or any(np.isin(part, columns).any() for part in elsewhere):
        raise NotProvenError
    return factors


def _stays_in_range(projection: Projection, factors: Array) -> bool:
    """In float16, which is also what an NPU makes of float32. A weight that is stored so is judged by columns."""
    weight, bias = projection.weight.array(), projection.bias
    old = np.moveaxis(np.abs(weight), projection.weight_axis, 0).reshape(factors.size, -1).max(1, initial=0)
    new = old * np.abs(factors)
    largest = max(new.max(), np.abs(bias.array().ravel() * factors).max() if bias else 0)
    if weight.dtype != np.float16:
        old, new = old.max(), new.max()
    return bool(np.all(factors) and largest <= _HALF.max and np.all(new >= np.minimum(old, 16 * _HALF.tiny)))


def _apply(folding: _Folding, editor: Editor) -> None:
    projection, factors = folding.projection, folding.factors
    along = [-1 if axis == projection.weight_axis else 1 for axis in range(len(projection.weight.shape or ()))]
    editor.set_input(projection.product, 1, _times(projection.weight, factors.reshape(along), editor))
    if (bias := projection.bias) and projection.bias_slot is not None:
        editor.set_input(
            projection.last, projection.bias_slot, _times(bias, factors.reshape(bias.array().shape), editor)
        )
    for value in folding.changed:
        editor.disown(value, "scaled")
    editor.replace(folding.result, folding.operand)


def _times(value: Value, factors: Array, editor: Editor) -> Value:
    stored = value.weight or Weight.of(value.array())
    with editor.within(value.scope):
        return editor.weight("layoutopt_scaled_weight", stored.mapped(lambda w: (w * factors).astype(w.dtype)))


SCALE_INTO_WEIGHTS = Substitution(
    family=Family("scale_into_weights", "a constant scale inside the weights before it", default=False),
    at=("Mul", "Div"),
    find=_find,
    apply=_apply,
)
