"""A scale and a shift per channel, on an NPU's matrix unit. Its vector unit is far slower at them."""

import numpy as np
from onnx import TensorProto

from layoutopt.algebra.sizes import product
from layoutopt.engine import Array, Constant, Form, Match, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, length, proven, rank, require
from layoutopt.graph.dtypes import LARGEST_HALF
from layoutopt.laws.channels import channel_axis
from layoutopt.laws.fusion import is_in_a_group_norm
from layoutopt.laws.linear import linear_from
from layoutopt.laws.ranges import keeps_its_precision

_WIDEST_DIAGONAL, _MOST_SPREAD = 512, 8
_SCALED = Op("Mul", "x", Constant("gain"))


def _affine(m: Match, axis: int) -> tuple[Array, Array, Value]:
    """The gain and the shift for each channel, and the result."""
    adder, size = m.index.only_reader(m.root.result), length(m.x, axis)
    require(m.x.shape == known_shape(m.root.result), m.x.dtype == TensorProto.FLOAT, not is_in_a_group_norm(m.root))

    maker = m.x.producer
    require(axis < rank(m.x) - 1 or not (maker and maker.is_a("Mul", "Div")))  # it may end a norm, which is fused

    def per_channel(value: Value | None) -> Array | None:
        sizes = (1,) * (rank(m.x) - rank(value)) + known_shape(value) if value and value.is_constant else ()
        is_fit = value and len(sizes) == rank(m.x) and sizes[axis] == product(sizes) == size
        return value.array().ravel().astype(np.float64) if value and is_fit else None

    shift = per_channel(adder.input(1)) if adder and adder.is_a("Add") else None
    result = adder.result if adder and shift is not None else m.root.result
    return proven(per_channel(m.gain)), np.zeros(size) if shift is None else shift, result


@law(
    Form("affine_into_linear", "a scale and shift per channel inside the linear layer behind them", default=False),
    _SCALED,
    "x[2,3,4] W[4,5] B[5] H[4]: s = Mul(x, [1.0,1.1,-1.0,1.05])  a = Add(s, H)  m = MatMul(a, W)  y = Add(m, B)",
    "x[1,2,3,3] W[4,2,1,1]: s = Mul(x, [[[2.0]],[[-2.1]]])  y = Conv(s, W)",
)
def affine_into_linear(m: Match, op: Sketch) -> Replacement:
    gain, shift, result = _affine(m, channel_axis(m.x, m.index))
    layer = linear_from(proven(m.index.only_reader(result)), m.index)
    require(layer.x is result, layer.axis == channel_axis(m.x, m.index), layer.product.attributes.get("group", 1) == 1)
    matrix = np.moveaxis(layer.weight.array(), layer.weight_axis, 0).astype(np.float64)
    require(matrix[0].size == len(gain), not any(layer.product.attributes.get("pads", ())))
    matrix = matrix.reshape(layer.width, -1)
    bias = matrix @ shift + (layer.bias.array().ravel() if layer.bias else 0)
    require(
        keeps_its_precision(np.abs(matrix).max(0), gain), max(np.abs(matrix * gain).max(), *np.abs(bias)) < LARGEST_HALF
    )
    along = gain.reshape(-1, *[1] * (rank(layer.weight) - 1 - (1 - layer.weight_axis)))
    weight = op.derived(layer.weight, lambda weight: weight * along)
    return {layer.result: layer.rebuilt(op, m.x, weight, op.operand(bias, m.x.dtype) if bias.any() else None)}


@law(
    Form("affine_as_product", "a scale per channel as a BatchNormalization or a diagonal product", default=False),
    _SCALED,
    "x[1,2,3,3] W[4,2,3,3]: s = Mul(x, [[[2.0]],[[-3.0]]])  y = Conv(s, W)",
    "x[2,3,4] H[4]: s = Mul(x, [1.0,2.0,-1.0,0.5])  y = Add(s, H)",
)
def affine_as_product(m: Match, op: Sketch) -> Replacement:
    """A quantiser takes the gain for a weight, and so gives it few bits."""
    axis = channel_axis(m.x, m.index)
    gain, shift, result = _affine(m, axis)
    require(len(gain) > 1, np.abs(gain).max() <= _MOST_SPREAD * np.abs(gain).min(), rank(m.x) > 2)
    source = m.root.fed_by("Transpose") or m.root
    require(not source.fed_by("Conv"))  # runtimes take that into its weight themselves
    if axis == 1:
        require(result is m.root.result)  # a compiler does the same to a Mul and an Add
        return op.BatchNormalization(m.x, gain, shift, shift, np.full_like(gain, 0.75), epsilon=0.25)
    require(len(gain) <= _WIDEST_DIAGONAL)
    scaled = op.MatMul(m.x, np.diag(gain))
    return {result: op.Add(scaled, shift) if shift.any() else scaled}
