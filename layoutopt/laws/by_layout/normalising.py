"""What the normalisations share when they are spelled out."""

from onnx import TensorProto

from layoutopt.engine.layout_law import Emitter
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Value

INTRODUCES = ("ReduceMean", "Sub", "Pow", "Add", "Sqrt", "Div", "Mul", "Cast")


def first_input_normalised(emitter: Emitter, *, centred: bool) -> Value:
    epsilon = emitter.node.attributes.get("epsilon", 1e-5)
    return normalised(emitter.builder, emitter.operand(0), emitter.working_axes, epsilon, centred=centred)


def normalised(builder: Builder, x: Value, axes: list[int], epsilon: float, *, centred: bool) -> Value:
    """`x` over its spread. With Pow and Div, the spelling that compilers know."""
    dtype = x.dtype
    if dtype == TensorProto.FLOAT16:  # squares overflow in it
        x = builder.add("Cast", [x], to=TensorProto.FLOAT)
    if centred:
        x = builder.add("Sub", [x, builder.on_axes("ReduceMean", x, axes)])
    # On several axes, MNN fuses that spelling wrongly.
    squares = builder.add("Mul", [x, x]) if axes[1:] else builder.add("Pow", [x, builder.scalar(2, x.dtype, "two")])
    variance = builder.on_axes("ReduceMean", squares, axes)
    spread = builder.add("Sqrt", [builder.add("Add", [variance, builder.scalar(epsilon, x.dtype, "epsilon")])])
    x = builder.add("Div", [x, spread])
    return x if x.dtype == dtype else builder.add("Cast", [x], to=dtype)
