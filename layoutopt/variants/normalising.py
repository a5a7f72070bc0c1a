"""What the normalisations share when they are spelled out."""

from onnx import TensorProto

from layoutopt.graph.model import Value
from layoutopt.variants.variant import Emitter

INTRODUCES = ("ReduceMean", "Sub", "Pow", "Add", "Sqrt", "Div", "Mul", "Cast")


def normalised(emitter: Emitter, *, centred: bool) -> Value:
    """The first input over its spread along the working axes. With Pow and Div, the spelling that compilers know."""
    builder, axes, x = emitter.builder, emitter.working_axes, emitter.operand(0)
    dtype = x.dtype
    if dtype == TensorProto.FLOAT16:  # squares overflow in it
        x = builder.add("Cast", [x], to=TensorProto.FLOAT)
    if centred:
        x = builder.add("Sub", [x, builder.on_axes("ReduceMean", x, axes)])
    # On several axes, MNN fuses that spelling wrongly.
    squares = builder.add("Mul", [x, x]) if axes[1:] else builder.add("Pow", [x, builder.scalar(2, x.dtype, "two")])
    variance = builder.on_axes("ReduceMean", squares, axes)
    epsilon = builder.scalar(emitter.node.attributes.get("epsilon", 1e-5), x.dtype, "epsilon")
    x = builder.add("Div", [x, builder.add("Sqrt", [builder.add("Add", [variance, epsilon])])])
    return x if x.dtype == dtype else builder.add("Cast", [x], to=dtype)
