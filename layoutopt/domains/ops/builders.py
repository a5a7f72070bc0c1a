"""A node builder for each operator, in the style of `onnx.helper`."""

from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, TensorProto, helper

DOMAIN = "layoutopt.ops"
VERSION = 1


def make_segment_max(
    data: str, segment_ids: str, output: str, *, num_segments: int, axis: int = 0, name: str | None = None
) -> NodeProto:
    """The maximum over each run of equal ids along the axis. An empty segment gives 0."""
    return _make_call("SegmentMax", [data, segment_ids], output, name, num_segments=num_segments, axis=axis)


def make_batch_reindex(data: str, indices: str, output: str, *, axis: int = 0, name: str | None = None) -> NodeProto:
    """Row i of the result is row `indices[i]` of the data."""
    return _make_call("BatchReindex", [data, indices], output, name, axis=axis)


def make_xdivy(x: str, y: str, output: str, *, name: str | None = None) -> NodeProto:
    """0 where x is 0, else x / y."""
    return _make_call("Xdivy", [x, y], output, name)


def make_argmax(
    x: str,
    output: str,
    *,
    axis: int = 0,
    keepdims: int = 0,
    flatten: int = 0,
    dtype: int = TensorProto.INT64,
    name: str | None = None,
) -> NodeProto:
    """The index of the first largest element. A NaN never wins unless all are NaN."""
    return _make_call("ArgMax", [x], output, name, axis=axis, keepdims=keepdims, flatten=flatten, dtype=dtype)


def make_reduce_any(
    x: str, output: str, *, axes: Sequence[int] = (), keepdims: int = 1, name: str | None = None
) -> NodeProto:
    """Logical or over the axes, or over all of them if none are given."""
    return _make_call("ReduceAny", [x], output, name, axes=list(axes), keepdims=keepdims)


def make_reduce_all(
    x: str, output: str, *, axes: Sequence[int] = (), keepdims: int = 1, name: str | None = None
) -> NodeProto:
    """Logical and over the axes, or over all of them if none are given."""
    return _make_call("ReduceAll", [x], output, name, axes=list(axes), keepdims=keepdims)


def make_attribute(key: str, value: Any) -> AttributeProto:
    """Like onnx's, which cannot tell the type of empty `axes`."""
    return helper.make_attribute(key, value, attr_type=AttributeProto.INTS if key == "axes" else None)


def _make_call(op_type: str, inputs: list[str], output: str, name: str | None, **attributes: Any) -> NodeProto:
    node = helper.make_node(op_type, inputs, [output], name=name, domain=DOMAIN)
    node.attribute.extend(make_attribute(key, value) for key, value in attributes.items())
    return node
