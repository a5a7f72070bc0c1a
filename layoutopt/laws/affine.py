"""A scale and a shift per channel, on an NPU's matrix unit. Its vector unit is far slower at them."""

from contextlib import suppress

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Array, Form, Match, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import is_finite, proven, rank, require, scalar_of
from layoutopt.laws.channels import channel_axis, scale_and_shift
from layoutopt.laws.fusion import is_in_a_group_norm
from layoutopt.laws.gelu import ends_a_gelu
from layoutopt.laws.linear import linear_from
from layoutopt.laws.ranges import fits_halves, keeps_its_precision
from layoutopt.rules.signature import NotProvenError

_MOST_SPREAD = 8
"""A quantiser takes the gains for one weight, of whose bits the smallest may lose three."""


def _affine(m: Match) -> tuple[Value, int, Array, Array, Value]:
    """The operand, its channels' axis, the gain and the shift for each channel, and the result."""
    result = m.root.result
    require(not m.root.is_a("Mul") or not all(value and value.varies for value in m.root.inputs))
    axis = channel_axis(result, m.index)
    x, gain, shift = scale_and_shift(m.root, axis)
    require(x.dtype == TensorProto.FLOAT, not is_in_a_group_norm(m.root), not ends_a_gelu(m.root))
    require(axis < rank(x) - 1 or not (x.producer and x.producer.is_a("Div")))  # it may end a norm, which is fused
    with suppress(NotProvenError):
        adder = proven(m.index.only_reader(result))
        require(adder.is_a("Add"))
        shift, result = shift + scale_and_shift(adder, axis)[2], adder.result
    return x, axis, gain, shift, result


@law(
    Form("affine_into_linear", "a scale and shift per channel inside the linear layers behind them", default=False),
    Op("Mul Div BatchNormalization", ...),
    "x[2,3,4] W[4,5] B[5] H[4]: s = Mul(x, [1.0,1.1,-1.0,1.05])  a = Add(s, H)  m = MatMul(a, W)  y = Add(m, B)",
    "x[2,3,4] W[4,5]: s = Div(x, [1.0,1.1,-1.0,1.05])  y = MatMul(s, W)",
    "x[1,2,3,3] W[4,2,3,3]: s = Mul(x, [[[2.0]],[[-2.1]]])  y = Conv<pads=[1,1,1,1]>(s, W)",
    "x[1,2,3,3] W[4,2,1,1] V[2,1,2,2] H[2]: n = BatchNormalization(x, [1.0,1.1], H, H, [1.0,1.1])  y = Conv(n, W)"
    "  z = Conv<group=2>(n, V)",
)
def affine_into_linear(m: Match, op: Sketch) -> Replacement:
    """Padding would add zeros that lack the shift."""
    x, axis, gain, shift, result = _affine(m)
    layers = [linear_from(proven(reader), m.index) for reader in m.index.data_readers(result)]
    require(all(each.x is result and each.axis == axis and not (each.pads and shift.any()) for each in layers))
    equals = {}
    for layer in layers:
        old, (gains, shifts) = layer.weight.array(), map(layer.by_row, (gain, shift))
        others = tuple(at for at in range(old.ndim) if at != layer.weight_axis)
        bias = (old * shifts).sum(others) + layer.biases()
        require(keeps_its_precision(np.abs(old), gains), fits_halves(old * gains, bias))
        weight = op.derived(layer.weight, lambda weight, gains=gains: weight * gains)  # type: ignore[misc]
        equals[layer.result] = layer.rebuilt(op, x, weight, op.operand(bias, x.dtype) if bias.any() else None)
    return equals


@law(
    Form("affine_as_product", "a scale per channel as a BatchNormalization or a diagonal product", default=False),
    Op("Mul Div", ...),
    "x[1,2,3,3] W[4,2,3,3]: s = Mul(x, [[[2.0]],[[-3.0]]])  y = Conv(s, W)",
    "x[2,3,4] H[4]: s = Mul(x, [1.0,2.0,-1.0,0.5])  y = Add(s, H)",
)
def affine_as_product(m: Match, op: Sketch) -> Replacement:
    x, axis, gain, shift, result = _affine(m)
    require(
        all(scalar_of(value) is None for value in m.root.inputs),
        np.abs(gain).max() <= _MOST_SPREAD * np.abs(gain).min(),
        rank(x) > 2,
    )
    if axis == 1:
        zeros = np.zeros_like(gain)
        return {result: op.BatchNormalization(x, gain, shift, zeros, zeros + 0.75, epsilon=0.25)}
    require(is_finite(x))
    scaled = op.MatMul(x, op.table((len(gain), len(gain)), lambda: np.diag(gain)))
    return {result: op.Add(scaled, shift) if shift.any() else scaled}
