"""What the file declares: the inputs' types, which hold, and other shapes, which only suggest sample sizes."""

from collections.abc import Sequence

import onnx

from layoutopt.algebra.sizes import sample, unknown
from layoutopt.graph.model import Graph, Value
from layoutopt.shapes.checks import check_rank

TYPICAL_BATCH = 1
TYPICAL_SIZE = 128
_UNSAID = -1
_NO_NAME = ("", "?", "-1", "None", "unk", "unknown")


def declare_inputs(graph: Graph) -> None:
    """A name that two inputs share suggests a sample. It proves nothing, as no runtime has to enforce it."""
    by_name = {
        dim.dim_param: size
        for _, info in graph.main.inputs
        for dim, size in zip(info.type.tensor_type.shape.dim, graph.samples.get(info.name, ()), strict=False)
        if dim.dim_param not in _NO_NAME
    }
    for value, info in graph.main.inputs:
        suggested = [by_name.get(dim.dim_param, _UNSAID) for dim in info.type.tensor_type.shape.dim]
        declare(value, info.type, [graph.samples.get(info.name, ()), suggested])


def declare(value: Value, declared: onnx.TypeProto, samples: Sequence[Sequence[int]] = ()) -> None:
    tensor = declared.tensor_type
    value.dtype, value.shape, value.contents = tensor.elem_type, None, None
    value.container = None if declared.HasField("tensor_type") else _without_shapes(declared)
    if tensor.HasField("shape"):
        dims = [dim.dim_value for dim in tensor.shape.dim]
        value.shape = tuple(n if n > 0 else unknown(_sample_from(samples, at, len(dims))) for at, n in enumerate(dims))
        check_rank(value)


def typical_size(graph: Graph, value: Value, axis: int, rank: int) -> int:
    """A sample for a size that cannot be inferred."""
    info = graph.annotations.get(value.name)
    annotated = [dim.dim_value or _UNSAID for dim in info.type.tensor_type.shape.dim] if info else []
    operand = value.producer.input(0) if value.producer else None
    like = list(map(sample, operand.shape or ())) if operand else graph.samples.get(value.name, ())
    return _sample_from([annotated, like], axis, rank)


def _sample_from(shapes: Sequence[Sequence[int]], axis: int, rank: int) -> int:
    default = TYPICAL_BATCH if axis == 0 and rank > 1 else TYPICAL_SIZE
    return next((shape[axis] for shape in shapes if len(shape) == rank and shape[axis] >= 0), default)


def _without_shapes(declared: onnx.TypeProto) -> bytes | None:
    """Runtimes do not enforce the shapes inside sequences and optionals."""
    stripped = inner = onnx.TypeProto.FromString(declared.SerializeToString())
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return stripped.SerializeToString() or None
