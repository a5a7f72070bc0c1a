"""A constant Mul or Div goes up through what only moves data, into the linear layer that made the data."""

from contextlib import suppress

import numpy as np
from onnx import TensorProto

from layoutopt.engine import RESHAPES, Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, proven, rank, require, scalar_of
from layoutopt.laws.columns import columns_behind, trace
from layoutopt.laws.linear import Linear
from layoutopt.laws.ranges import fits_halves, keeps_its_precision
from layoutopt.rules.signature import NotProvenError

_HALF, _MOST_STEPS = np.finfo(np.float16), 8


@law(
    Form("scale_into_weights", "a constant scale inside the weights before it", default=False),
    Op("Mul Div", "x", Constant("scale")),
    "x[3,4] W[4,4] B[4]: g = Gemm(x, W, B)  r = Reshape(g, [3,2,2])  y = Mul(r, [[2.0,-2.1],[2.05,1.95]])",
    "x[1,4,3,3] W[2,4,1,1]: c = Conv(x, W)  y = Mul([[[0.5]],[[-0.52]]], c)",
    "x[3,4] k[4,3] W[4,4] B[4]: m = MatMul(x, W)  q = Add(m, B)  s = MatMul(q, k)  y = Div(s, 4.0)",
    "x[3,4] W[4,4]: m = MatMul(x, W)  g = GatherElements<axis=1>(m, [[3,0],[1,1],[2,0]])  y = Mul(g, 0.25)",
    "x[3,4] z[3,4] C[3,4] S[3,4]: a = Mul(x, C)  b = Mul(z, S)  s = Add(a, b)  t = Transpose(s)  y = Mul(t, 0.25)",
)
def scale_into_weights(m: Match, op: Sketch) -> Value:
    require(m.x.shape == known_shape(m.root.result), np.all(m.scale.array()))
    scale = m.scale.array().astype(np.float64) ** (-1 if m.root.is_a("Div") else 1)
    return _scaled(m.x, scale, m, op, _MOST_STEPS)


def _scaled(value: Value, scale: Array, m: Match, op: Sketch, steps: int) -> Value:
    """One number may go further up. Above 1 it could overflow on the way."""
    with suppress(NotProvenError):
        return _in_the_layer(value, scale, m, op)
    if value.is_constant and scale.size == 1:
        require(value.dtype != TensorProto.FLOAT16, fits_halves(numbers := value.array() * scale.item(), scale))
        return op.operand(numbers, value.dtype)
    node = proven(value.producer)
    require(steps, scale.size == 1, np.all((scale > 0) & (scale <= 1)), m.index.only_reader(value))
    if node.is_a("Mul", "MatMul"):
        ways = [[slot] for slot in ((1, 0) if node.is_a("Mul") and node.operand(1).is_constant else (0, 1))]
    else:
        require(node.is_a("Add", "Sub", "Concat", "Relu", "Transpose", "GatherElements", *RESHAPES))
        ways = [list(range(len(node.inputs))) if node.is_a("Add", "Sub", "Concat") else [0]]
    for slots in ways:
        with suppress(NotProvenError):
            inputs = {slot: _scaled(node.operand(slot), scale, m, op, steps - 1) for slot in slots}
            return op.like(node, *(inputs.get(slot, old) for slot, old in enumerate(node.inputs)))
    raise NotProvenError


def _in_the_layer(value: Value, scale: Array, m: Match, op: Sketch) -> Value:
    require(value.varies, value is m.x or m.index.only_reader(value))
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


@law(
    scale_into_weights.form,
    Op("Mul", "x", Op("Sigmoid", Op("Mul", "x", Constant("slope")))),
    "x[3,4] W[4,4] B[4]: g = Gemm(x, W, B)  m = Mul(g, 1.702)  s = Sigmoid(m)  y = Mul(g, s)",
)
def slope_into_weights(m: Match, op: Sketch) -> Value:
    """That leaves a plain Swish, which the layer takes in, and a scale for the next layer."""
    slope = proven(scalar_of(m.slope))
    require(1 <= slope <= 2, m.x.shape == m.root.result.shape)
    steep = _in_the_layer(m.x, np.array(slope), m, op)
    return op.Mul(op.Mul(steep, op.Sigmoid(steep)), 1 / slope)
