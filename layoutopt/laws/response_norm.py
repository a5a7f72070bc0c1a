"""Response normalisation: `gamma * (x * n) + beta + x` is `x * (gamma * n + 1)`, with `beta` in the next bias."""

from contextlib import suppress
from functools import reduce

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, proven, rank, require
from layoutopt.graph.dtypes import FLOATS, LARGEST_HALF
from layoutopt.graph.index import Index
from layoutopt.laws.linear import linear_from
from layoutopt.rules.signature import NotProvenError

_MOST_OPERANDS = 5
_RESPONSE = "n = ReduceL2(x, {})  s = Mul(x, n)  g = Mul(G, s)  a = Add(g, H)  r = Add(a, x)  "


@law(
    Form("response_norm", "response normalisation as one product with the data", default=False),
    Op("Add", ...),
    "x[2,4,5,6] G[6] H[6] W[6,3] B[3]:" + _RESPONSE.format([1, 2]) + "m = MatMul(r, W)  y = Add(m, B)",
    "x[2,4,5,6] G[4,1,1] H[4,1,1] W[4,4,1,1] B[4]:" + _RESPONSE.format([2, 3]) + "y = Conv(r, W, B)",
)
def response_norm(m: Match, op: Sketch) -> Replacement:
    result, outer = m.root.result, m.index.only_reader(m.root.result)
    require(result.dtype in FLOATS, not (outer and outer.is_a("Add") and any(v and v.weight for v in outer.inputs)))
    terms = _operands(m.root, m.index)
    shifts, (x, scaled) = [term for term in terms if term.is_constant], [term for term in terms if not term.is_constant]
    if not (scaled.producer and scaled.producer.is_a("Mul") and x in _operands(scaled.producer, m.index)):
        x, scaled = scaled, x
    factors = _operands(proven(scaled.producer), m.index)
    require(proven(scaled.producer).is_a("Mul"), x in factors, x.shape == known_shape(result), len(shifts) <= 1)
    factors.remove(x)
    y = op.Mul(x, op.Add(reduce(op.Mul, factors), 1.0))
    with suppress(NotProvenError, IndexError):
        return _shifted_in_next_bias(y, shifts[0], m, op)
    return op.Add(y, shifts[0]) if shifts else y


def _operands(node: Node, index: Index) -> list[Value]:
    """Of a tree of this one operator, as far as nothing else reads its branches."""
    found, pending = list[Value](), list(filter(None, node.inputs))
    while pending:
        value = pending.pop(0)
        inner = value.producer if len(found + pending) < _MOST_OPERANDS and index.only_reader(value) else None
        if inner and inner.is_a(node.op_type):
            pending += filter(None, inner.inputs)
        else:
            found.append(value)
    return found


def _shifted_in_next_bias(y: Value, shift: Value, m: Match, op: Sketch) -> Replacement:
    """Padding would add zeros that lack the shift. In float16, a shift and the data may cancel only before the sum."""
    layer = linear_from(proven(m.index.only_reader(m.root.result)), m.index)
    get, numbers = layer.product.attributes.get, shift.array().astype(np.float64)
    require(layer.x is m.root.result, y.dtype != TensorProto.FLOAT16, not any(get("pads", ())), get("group", 1) == 1)
    require(((1,) * (rank(y) - numbers.ndim) + numbers.shape)[layer.axis] == numbers.size)
    matrix = np.moveaxis(layer.weight.array(), layer.weight_axis, 0).reshape(layer.width, -1)
    bias = proven(layer.bias).array().ravel() + matrix @ numbers.ravel()
    require(set(known_shape(layer.weight)[2:]) <= {1}, np.all(np.abs(bias) <= LARGEST_HALF))
    return {layer.result: layer.rebuilt(op, y, layer.weight, op.operand(bias, y.dtype))}
