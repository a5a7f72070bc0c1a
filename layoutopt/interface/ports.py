"""A model's inputs and outputs, as it declares them."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from layoutopt.errors import CannotVerifyError

Extents = tuple[int, ...]
Dims = tuple[int | str, ...]  # a string names a free size
Data = Any  # what onnxruntime takes and gives: an array, a list of values, a dict, or None
Values = dict[str, Data]

UNNAMED = "?"
# Before 1.19, onnx maps these to wider types.
_NARROW_TYPES: dict[int, np.dtype[Any]] = {
    onnx.TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    onnx.TensorProto.FLOAT8E4M3FN: np.dtype(ml_dtypes.float8_e4m3fn),
    onnx.TensorProto.FLOAT8E4M3FNUZ: np.dtype(ml_dtypes.float8_e4m3fnuz),
    onnx.TensorProto.FLOAT8E5M2: np.dtype(ml_dtypes.float8_e5m2),
    onnx.TensorProto.FLOAT8E5M2FNUZ: np.dtype(ml_dtypes.float8_e5m2fnuz),
    onnx.TensorProto.UINT4: np.dtype(ml_dtypes.uint4),
    onnx.TensorProto.INT4: np.dtype(ml_dtypes.int4),
}


def declared_inputs(model: onnx.ModelProto) -> dict[str, onnx.TypeProto]:
    """Everything that can be fed. Up to IR 3 all initializers are listed as inputs, and none can be overridden."""
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    return {value.name: value.type for value in model.graph.input if value.name not in constants}


def tensor_type(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    """The type of a tensor, or of the tensors inside a sequence or an optional."""
    if kind.HasField("sequence_type"):
        return tensor_type(kind.sequence_type.elem_type)
    if kind.HasField("optional_type"):
        return tensor_type(kind.optional_type.elem_type)
    return kind.tensor_type


def dtype_of(kind: onnx.TypeProto) -> np.dtype[Any]:
    return numpy_type(tensor_type(kind).elem_type)


def numpy_type(element: int) -> np.dtype[Any]:
    if element in _NARROW_TYPES:
        return _NARROW_TYPES[element]
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))
    except KeyError:
        raise CannotVerifyError(f"element type {element} is unknown; upgrade onnx, or pass --no-verify") from None


def element_type(dtype: np.dtype[Any]) -> int:
    narrow = (element for element, kind in _NARROW_TYPES.items() if dtype == kind)
    return next(narrow, 0) or onnx.helper.np_dtype_to_tensor_dtype(dtype)


def type_name(kind: onnx.TypeProto) -> str:
    if kind.HasField("sequence_type"):
        return f"sequence of {type_name(kind.sequence_type.elem_type)}"
    if kind.HasField("optional_type"):
        return f"optional {type_name(kind.optional_type.elem_type)}"
    if not kind.tensor_type.elem_type:
        return "map" if kind.HasField("map_type") else "unknown"
    return "string" if kind.tensor_type.elem_type == onnx.TensorProto.STRING else dtype_of(kind).name


def is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def has_free_sizes(kind: onnx.TypeProto) -> bool:
    tensor = tensor_type(kind)
    return not tensor.HasField("shape") or not all(map(is_fixed, tensor.shape.dim))


def unnamed_size(tensor: str, axis: int) -> str:
    return f"{UNNAMED}{tensor}[{axis}]"


def dims_of(name: str, kind: onnx.TypeProto) -> Dims | None:
    """None if the rank is unknown. A size that is spelled ?, -1 or not at all gets a name of its own."""
    tensor = tensor_type(kind)
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value
        if is_fixed(dim)
        else unnamed_size(name, axis)
        if dim.dim_param in ("", "?", "-1")
        else dim.dim_param
        for axis, dim in enumerate(tensor.shape.dim)
    )


def fits(shape: Extents, dims: Dims | None) -> bool:
    if dims is None:
        return True
    return len(shape) == len(dims) and all(isinstance(d, str) or d == n for d, n in zip(dims, shape, strict=True))


def spell(dims: Dims) -> str:
    return "[" + ",".join(UNNAMED if str(dim).startswith(UNNAMED) else str(dim) for dim in dims) + "]"


def arrays_in(value: Data) -> Iterator[np.ndarray]:
    if isinstance(value, list):
        for item in value:
            yield from arrays_in(item)
    elif value is not None:
        yield np.array(list(value.values())) if isinstance(value, dict) else value


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # numpy's `kind` does not know bfloat16 and the 8-bit floats


def is_integer(dtype: np.dtype[Any]) -> bool:
    return "int" in dtype.name
