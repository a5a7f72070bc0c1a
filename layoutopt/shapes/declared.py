"""What the file declares: the inputs' types, which hold, and other shapes, which only suggest sample sizes."""

from collections.abc import Sequence

import onnx

from layoutopt.algebra.sizes import Size, sample, unknown
from layoutopt.graph.model import Graph, Value
from layoutopt.shapes.checks import check_rank

TYPICAL_BATCH = 1
TYPICAL_SIZE = 128
_NO_NAME = ("", "?", "-1", "None", "unk", "unknown")


def declare_inputs(graph: Graph) -> None:
    named: dict[str, Size] = {}
    # Inputs with a sample come first, so that others which share a size's name get its sample.
    for value, info in sorted(graph.main.inputs, key=lambda entry: entry[1].name not in graph.samples):
        declare(value, info.type, named, graph.samples.get(info.name, ()))


def declare(value: Value, declared: onnx.TypeProto, named: dict[str, Size], typical: Sequence[int] = ()) -> None:
    tensor = declared.tensor_type
    value.dtype, value.shape, value.contents = tensor.elem_type, None, None
    value.container = None if declared.HasField("tensor_type") else _without_shapes(declared)
    if not tensor.HasField("shape"):
        return
    shape: list[Size] = []
    for axis, dim in enumerate(tensor.shape.dim):
        size: Size = dim.dim_value
        if dim.dim_value <= 0:
            size = unknown(_sample_from([typical], axis, len(tensor.shape.dim)))
            # Exporters also use one name to mean "any size", which shows when it repeats within a tensor.
            if dim.dim_param not in _NO_NAME and named.get(dim.dim_param) not in shape:
                size = named.setdefault(dim.dim_param, size)
        shape.append(size)
    value.shape = tuple(shape)
    check_rank(value)


def typical_size(graph: Graph, value: Value, axis: int, rank: int) -> int:
    """A sample for a size that cannot be inferred."""
    info = graph.annotations.get(value.name)
    annotated = [dim.dim_value for dim in info.type.tensor_type.shape.dim] if info else []
    operand = value.producer.input(0) if value.producer else None
    like = list(map(sample, operand.shape or ())) if operand else graph.samples.get(value.name, ())
    return _sample_from([annotated, like], axis, rank)


def _sample_from(shapes: list[Sequence[int]], axis: int, rank: int) -> int:
    default = TYPICAL_BATCH if axis == 0 and rank > 1 else TYPICAL_SIZE
    return next((shape[axis] for shape in shapes if len(shape) == rank and shape[axis] > 0), default)


def _without_shapes(declared: onnx.TypeProto) -> bytes | None:
    """Runtimes do not enforce the shapes inside sequences and optionals."""
    stripped = inner = onnx.TypeProto.FromString(declared.SerializeToString())
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return stripped.SerializeToString() or None
