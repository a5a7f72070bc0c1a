"""Response normalisation: `gamma * (x * n) + beta + x` is `x * (gamma * n + 1)`, with `beta` in the next bias."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from layoutopt.algebra.sizes import product, sample
from layoutopt.graph.dtypes import FLOATS, LARGEST_HALF
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Array, Node, Value
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.signature import result_shape
from layoutopt.substitutions.projections import Projection, projection_behind
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

_SMALL_SHARE = 4


class _Response(NamedTuple):
    result: Value
    x: Value
    factors: list[Value]
    shift: Value | None


def _operands(node: Node, index: Index) -> list[Value]:
    """Of a tree of this one operator, as far as nothing else reads its branches."""
    found: list[Value] = []
    for value in filter(None, node.inputs):
        inner = value.producer
        is_branch = inner and inner.is_a(node.op_type) and inner.scope is node.scope and index.only_reader(value)
        found += _operands(inner, index) if inner and is_branch and len(found) < 4 else [value]
    return found


def _is_small(value: Value, x: Value) -> bool:
    return value.shape is not None and _SMALL_SHARE * sample(product(value.shape)) <= sample(product(x.shape or ()))


def _find(node: Node, index: Index, limits: Limits) -> _Response | None:
    outer = index.only_reader(node.result)
    is_inner = outer and outer.is_a("Add") and any(value and value.weight for value in outer.inputs)
    if node.domain or node.result.dtype not in FLOATS or is_inner:
        return None
    terms = _operands(node, index)
    shifts, others = [term for term in terms if term.is_constant], [term for term in terms if not term.is_constant]
    for x, scaled in (others, others[::-1]) if len(others) == 2 and len(shifts) <= 1 else ():
        maker = scaled.producer
        if maker and maker.is_a("Mul") and index.only_reader(scaled) and x.shape == result_shape(node):
            factors = _operands(maker, index)
            small = [factor for factor in factors if factor is not x and _is_small(factor, x)]
            if x in factors and len(small) == len(factors) - 1 and not borders_quantisers([node, maker], index):
                return _Response(node.result, x, small, next(iter(shifts), None))
    return None


def _next_bias(response: _Response, shift: Value, index: Index) -> tuple[Projection, Array] | None:
    """The linear layer that alone reads the result, and its bias with the shift in it."""
    reader = index.only_reader(response.result)
    if not (reader and reader.is_a("MatMul", "Conv") and reader.operand() is response.result):
        return None
    adder = index.only_reader(reader.result)
    layer = projection_behind(
        adder.result if adder and adder.is_a("Add") and reader.is_a("MatMul") else reader.result, index
    )
    if not (layer and layer.product is reader and (bias := layer.bias)) or borders_quantisers([reader], index):
        return None
    weight, numbers = layer.weight.array().astype(np.float64), shift.array().astype(np.float64)
    sizes = (1,) * (len(response.x.shape or ()) - numbers.ndim) + numbers.shape
    if sizes[layer.axis] != numbers.size or set(weight.shape[2:]) - {1} or any(reader.attributes.get("pads", ())):
        return None
    matrix = weight.reshape(len(weight), -1).T if reader.is_a("Conv") else weight
    if len(matrix) != numbers.size or reader.attributes.get("group", 1) != 1:
        return None
    total = bias.array() + (numbers.ravel() @ matrix).reshape(bias.array().shape)
    return (layer, total) if np.all(np.abs(total) <= LARGEST_HALF) else None


def _apply(response: _Response, editor: Editor) -> None:
    x, shift = response.x, response.shift
    factor = reduce(lambda a, b: editor.add("Mul", [a, b]), response.factors)
    result = editor.add("Mul", [x, editor.add("Add", [factor, editor.scalar(1, x.dtype, "one")])], shape=x.shape)
    if shift and (found := _next_bias(response, shift, editor.index)):
        layer, bias = found
        editor.set_input(layer.last, layer.bias_slot or 0, editor.array(bias, x, "bias"))
        editor.set_input(layer.product, 0, result)
        if layer.last is not layer.product:
            editor.disown(layer.product.result, "unshifted")
    else:
        editor.replace(response.result, editor.add("Add", [result, shift], shape=x.shape) if shift else result)


RESPONSE_NORM = Substitution(
    family=Family("response_norm", "response normalisation as one product with the data", default=False),
    at=("Add",),
    find=_find,
    apply=_apply,
)
