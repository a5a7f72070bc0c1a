"""LayerNormalization or RMSNormalization on any axes, as reductions."""

from onnx import TensorProto

from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import Signature
from layoutopt.variants.variant import Family, Job, Limits, Variant


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    dtypes = {value.dtype for value in node.inputs if value}
    if own is None or node.op_type in limits.last_axis or any(node.outputs[1:]) or len(dtypes) > 1 or dtypes - FLOATS:
        return []
    return [Signature(own.inputs[:1] * 3, own.outputs[:1], works_on=own.works_on)]


def _emit(job: Job) -> Value:
    """With Pow and Div, which is the spelling that compilers recognise. On several axes, MNN fuses that wrongly."""
    builder, node, x = job.builder, job.node, job.operand(0)
    axes = [at for at, label in enumerate(job.frame.labels(0, job.layout)) if label in job.frame.signature.works_on]
    dtype = x.dtype
    if dtype == TensorProto.FLOAT16:  # squares overflow in it
        x = builder.add("Cast", [x], to=TensorProto.FLOAT)
    if node.op_type == "LayerNormalization":
        x = builder.add("Sub", [x, builder.on_axes("ReduceMean", x, axes)])
    squares = builder.add("Mul", [x, x]) if axes[1:] else builder.add("Pow", [x, builder.scalar(2, x.dtype, "two")])
    variance = builder.on_axes("ReduceMean", squares, axes)
    epsilon = builder.scalar(node.attributes.get("epsilon", 1e-5), x.dtype, "epsilon")
    x = builder.add("Div", [x, builder.add("Sqrt", [builder.add("Add", [variance, epsilon])])])
    if x.dtype != dtype:
        x = builder.add("Cast", [x], to=dtype)
    if not node.input(2):
        return job.finish("Mul", [x, job.operand(1)], job.result_shape)
    return job.finish("Add", [builder.add("Mul", [x, job.operand(1)]), job.operand(2)], job.result_shape)


SPELLED_OUT_NORM = Variant(
    family=Family("spelled_out_norm", "a normalisation off the last axes, as reductions"),
    of=("LayerNormalization", "RMSNormalization"),
    signatures=_signatures,
    emit=_emit,
    introduces=("ReduceMean", "Sub", "Pow", "Add", "Sqrt", "Div", "Mul", "Cast"),
)
