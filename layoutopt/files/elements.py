"""How much room the elements of a tensor take."""

import math
from functools import cache

from onnx import TensorProto, helper

from layoutopt.errors import ModelError

_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_KNOWN_TYPES = frozenset(helper.get_all_tensor_dtypes())


@cache
def element_bits(dtype: int) -> int:
    """A string counts as one pointer."""
    return _PACKED_BITS.get(TensorProto.DataType.Name(dtype)) or 8 * helper.tensor_dtype_to_np_dtype(dtype).itemsize


def raw_length(tensor: TensorProto) -> int:
    """The bytes that the tensor's type and dims call for."""
    if tensor.data_type not in _KNOWN_TYPES:
        raise ModelError(
            f"tensor {tensor.name!r} has the unknown element type {tensor.data_type}; "
            "upgrade the onnx package or export the model again"
        )
    dims = tensor.dims[:]
    if min(dims, default=0) < 0:
        raise ModelError(f"tensor {tensor.name!r} has a negative size in its dims {dims}; export the model again")
    return (math.prod(dims) * element_bits(tensor.data_type) + 7) // 8


def typed_length(tensor: TensorProto) -> int:
    """The entries of `float_data`, `int32_data` and so on that the tensor's type and dims call for."""
    if element_bits(tensor.data_type) in (2, 4):
        return raw_length(tensor)
    is_complex = tensor.data_type in (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
    return math.prod(tensor.dims) * (2 if is_complex else 1)
