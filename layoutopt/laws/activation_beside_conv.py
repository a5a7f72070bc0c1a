"""An activation goes up through Reshapes and Transposes to its Conv, where an NPU fuses the two."""

from layoutopt.engine import RESHAPES, Form, Match, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import proven, require
from layoutopt.graph.quantisation import round_trip_parameters, unrounded
from layoutopt.laws.activations import activation_of, is_activation
from layoutopt.laws.by_layout.images import with_calls

FORM = Form("activation_beside_conv", "an activation right behind its Conv", default=False)
_MOVERS = ("Transpose", *RESHAPES)
_CONV = Op([name for name in with_calls("Conv", "ConvTranspose") if not name.endswith("3d")], ..., name="conv")


@law(
    FORM,
    Op(_MOVERS, _CONV, ...),
    "x[1,4,3,4] W[4,4,1,1]: c = Conv(x, W)  r = Reshape(c, [1,4,12])  t = Transpose<perm=[0,2,1]>(r)"
    "  s = Sigmoid(t)  y = Mul(t, s)",
    stage=Stage.LIMIT,
)
def activation_beside_conv(m: Match, op: Sketch) -> Replacement:
    """A mere scale stays: a runtime would take it into the weights, whether or not those then keep their digits."""
    movers = [m.root]
    while (reader := m.index.only_reader(movers[-1].result)) and reader.is_a(*_MOVERS):
        movers.append(reader)
    moved = movers[-1].result
    activation = activation_of(moved, m.index)
    require(not all(node.is_a("Mul", "Div") and len({*node.inputs}) > 1 for node in activation))
    activated = op.repeat(activation, {moved: m.conv})[activation[-1].result]
    require(m.index.only_reader(m.conv), len(m.conv.shape or ()) <= 4)
    return {activation[-1].result: op.repeat(movers, {m.conv: activated})[moved]}


@law(
    FORM,
    Op(_MOVERS, Op("DequantizeLinear", Op("QuantizeLinear", _CONV, ...), ..., name="x"), ...),
    "x[1,4,3,4] W[4,4,1,1]: c = Conv(x, W)  p = QuantizeLinear(c, 0.1)  d = DequantizeLinear(p, 0.1)"
    "  r = Reshape(d, [1,4,12])  q = QuantizeLinear(r, 0.1)  e = DequantizeLinear(q, 0.1)"
    "  s = Sigmoid(e)  u = QuantizeLinear(s, 0.25)  y = DequantizeLinear(u, 0.25)",
    stage=Stage.LIMIT,
    in_quantised=True,
)
def quantised_activation_beside_conv(m: Match, op: Sketch) -> Replacement:
    """Each node on the way has quantisers of its own, which become those of the activation."""

    def next_value(value: Value) -> Value:
        return proven(m.index.only_reader(value)).result

    movers, node = [], m.root
    while node.is_a(*_MOVERS):
        movers.append(node)
        dequantised = next_value(next_value(node.result))
        require(unrounded(dequantised) is node.result)
        node = proven(m.index.only_reader(dequantised))
    quantiser = proven(m.index.only_reader(node.result))
    require(is_activation(node), len(node.inputs) == 1, quantiser.is_a("QuantizeLinear"))
    require(round_trip_parameters(quantiser), len(m.conv.shape or ()) <= 4)
    value = op.like(node, m.x)
    for mover in movers:
        value = op.like(mover, op.requantised(value, quantiser))
    return {quantiser.result: op.like(quantiser, value)}
