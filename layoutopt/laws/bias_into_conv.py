"""A bias that is added behind a Conv and a Squeeze, as the Conv's own.

That is how TensorFlow's Conv1D arrives. tract fuses the three itself, and fails if the bias is then on axis 1.
"""

from layoutopt.engine import Constant, Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, require


@law(
    Form("bias_into_conv", "a bias behind a Conv and a Squeeze, inside the Conv"),
    Op("Add", Op("Squeeze Reshape", Op("Conv", "x", "w", name="conv"), name="squeezed"), Constant("bias")),
    "x[2,4,1,8] W[4,4,1,3] B[4,1]: c = Conv(x, W)  s = Squeeze(c, [2])  y = Add(s, B)",
    stage=Stage.RECOGNISE,
)
def bias_into_conv(m: Match, op: Sketch) -> Value:
    shape = known_shape(m.squeezed)
    per_channel = (1, shape[1], *[1] * (len(shape) - 2))
    require(shape[:2] == known_shape(m.conv)[:2], m.bias.shape in (per_channel, per_channel[1:]))
    return op.like(m.node("squeezed"), op.like(m.node("conv"), m.x, m.w, op.reshape(m.bias, shape[1:2])))
