"""A constant Mul or Div goes up through what only moves data, into the linear layer that made the data."""

from contextlib import suppress

import numpy as np

from layoutopt.engine import RESHAPES, Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, proven, rank, require, scalar_of
from layoutopt.laws.columns import columns_behind, trace
from layoutopt.laws.linear import Linear
from layoutopt.laws.ranges import keeps_its_precision
from layoutopt.rules.signature import NotProvenError

_HALF = np.finfo(np.float16)


@law(
    Form("scale_into_weights", "a constant scale inside the weights before it", default=False),
    Op("Mul Div", "x", Constant("scale")),
    "x[3,4] W[4,4] B[4]: g = Gemm(x, W, B)  r = Reshape(g, [3,2,2])  y = Mul(r, [[2.0,-2.1],[2.05,1.95]])",
    "x[1,4,3,3] W[2,4,1,1]: c = Conv(x, W)  y = Mul([[[0.5]],[[-0.52]]], c)",
    "x[3,4] k[4,3] W[4,4] B[4]: m = MatMul(x, W)  q = Add(m, B)  s = MatMul(q, k)  y = Div(s, 4.0)",
)
def scale_into_weights(m: Match, op: Sketch) -> Value:
    require(m.x.shape == known_shape(m.root.result), np.all(m.scale.array()))
    scale = m.scale.array().astype(np.float64) ** (-1 if m.root.is_a("Div") else 1)
    with suppress(NotProvenError):
        return _scaled(m.x, scale, m, op)
    # As for attention's scores, either operand of a product can take it. A scale above 1 could overflow on the way.
    nodes = [proven(m.x.producer)]
    while nodes[0].is_a("Transpose", *RESHAPES):
        nodes.insert(0, proven(nodes[0].operand().producer))
    first, second = nodes[0].inputs
    require(nodes[0].is_a("MatMul"), scale.size == 1, np.abs(scale).max() <= 1, first is not second)
    with suppress(NotProvenError):
        return op.repeat(nodes, {proven(first): _scaled(proven(first), scale, m, op)})[m.x]
    return op.repeat(nodes, {proven(second): _scaled(proven(second), scale, m, op)})[m.x]


def _scaled(value: Value, scale: Array, m: Match, op: Sketch) -> Value:
    layer, movers = trace(value, m.index)
    columns, scale = np.broadcast_arrays(columns_behind(layer, movers), scale.reshape(()) if scale.size == 1 else scale)
    factors = np.ones(layer.width)
    factors[columns] = scale
    require(np.all(factors[columns] == scale), _stays_in_range(layer, factors))
    along = factors.reshape([-1 if axis == layer.weight_axis else 1 for axis in range(rank(layer.weight))])
    bias = layer.bias and op.derived(layer.bias, lambda bias: bias.ravel() * factors)
    result = layer.rebuilt(op, layer.x, op.derived(layer.weight, lambda weight: weight * along), bias)
    return op.repeat(movers, {layer.result: result})[value]


def _stays_in_range(layer: Linear, factors: Array) -> bool:
    """In float16, which is also what an NPU makes of float32. A weight that is stored so must not be rounded again."""
    weight, sizes = layer.weight.array(), np.abs(factors)
    old = np.moveaxis(np.abs(weight), layer.weight_axis, 0).reshape(layer.width, -1).max(1, initial=0)
    require(keeps_its_precision(old, factors))
    new = old * sizes
    largest = max(new.max(), np.abs(layer.bias.array().ravel() * sizes).max() if layer.bias else 0)
    if weight.dtype == np.float16:
        require(np.all(np.frexp(sizes)[0] == 0.5), sizes.max() <= 1)
    else:
        old, new = old.max(), new.max()
    return bool(largest <= _HALF.max and np.all(new >= np.minimum(old, 16 * _HALF.tiny)))


@law(
    scale_into_weights.form,
    Op("Mul Div", Op("Clip", Op("Add", "x", Constant("shift")), name="clipped"), Constant("scale")),
    "x[1,4,3,3] W[2,4,1,1] B[2]: c = Conv(x, W, B)  a = Add(c, 3.0)  k = Clip(a, 0.0, 6.0)  y = Div(k, 6.0)",
)
def hard_sigmoid_into_weights(m: Match, op: Sketch) -> Value:
    """The layer takes in the shift and the scale, and then the Clip."""
    (layer, movers), scale = trace(m.x, m.index), proven(scalar_of(m.scale)) ** (-1 if m.root.is_a("Div") else 1)
    require(scale > 0, m.x.shape == m.root.result.shape, _stays_in_range(layer, np.full(layer.width, scale)))
    low, high = (np.array(proven(m.setting(name, of=m.node("clipped")))).item() * scale for name in ("min", "max"))
    bias = op.Mul(op.Add(proven(layer.bias), proven(scalar_of(m.shift))), scale)
    clipped = op.Clip(layer.rebuilt(op, layer.x, op.Mul(layer.weight, scale), bias), min=low, max=high)
    return op.repeat(movers, {layer.result: clipped})[m.x]
