"""What each operator takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from onnx import TensorProto

from layoutopt.domains.ops.builders import DOMAIN
from layoutopt.errors import ModelError

_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT)
_INDICES = (TensorProto.INT32, TensorProto.INT64)


@dataclass(frozen=True)
class Schema:
    inputs: Mapping[str, tuple[int, ...]]
    """Each input's name, and the element types that it may have."""
    defaults: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)
    required: tuple[str, ...] = ()

    @property
    def attributes(self) -> tuple[str, ...]:
        return (*self.required, *self.defaults)


SCHEMAS = {
    "SegmentMax": Schema({"data": _FLOATS, "segment_ids": _INDICES}, {"axis": 0}, required=("num_segments",)),
    "BatchReindex": Schema(
        {"data": (*_FLOATS, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8), "indices": _INDICES}, {"axis": 0}
    ),
    "Xdivy": Schema({"x": _FLOATS, "y": _FLOATS}),
    "ArgMax": Schema(
        {"x": (*_FLOATS, TensorProto.INT32)}, {"axis": 0, "keepdims": 0, "flatten": 0, "dtype": TensorProto.INT64}
    ),
    "ReduceAny": Schema({"x": (TensorProto.BOOL,)}, {"axes": (), "keepdims": 1}),
    "ReduceAll": Schema({"x": (TensorProto.BOOL,)}, {"axes": (), "keepdims": 1}),
}


def refusal(op_type: str, name: str, problem: str) -> ModelError:
    return ModelError(f"{op_type} node {name!r}: {problem}")


def fitting_schema(op_type: str, name: str, attributes: Collection[str], input_count: int) -> Schema:
    """The schema of a call, which must fit it."""
    if op_type not in SCHEMAS:
        raise refusal(op_type, name, f"{DOMAIN} has no such operator; use one of {', '.join(SCHEMAS)}")
    schema = SCHEMAS[op_type]
    if input_count != len(schema.inputs):
        raise refusal(op_type, name, f"the number of inputs is {input_count}; pass {' and '.join(schema.inputs)}")
    for key in attributes:
        if key not in schema.attributes:
            known = ", ".join(schema.attributes) or "none"
            raise refusal(op_type, name, f"the attribute {key!r} is unknown; remove it (the operator has {known})")
    for key in schema.required:
        if key not in attributes:
            raise refusal(op_type, name, f"the attribute {key!r} is missing; set it")
    return schema
