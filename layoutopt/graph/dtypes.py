"""Facts about ONNX's element types."""

from contextlib import suppress
from functools import cache

import onnx
from onnx import TensorProto as Type

from layoutopt.algebra.sizes import product, sample
from layoutopt.graph.model import Value

FLOATS = frozenset({Type.FLOAT, Type.FLOAT16, Type.DOUBLE})
NPU_FLOATS = frozenset({Type.FLOAT, Type.FLOAT16})
"""Runtimes lack many kernels for float64, and an attribute cannot hold one."""
LARGEST_HALF = 65504
INDICES = frozenset({Type.INT32, Type.INT64})
QUANTISED = frozenset({Type.INT8, Type.UINT8, Type.INT16, Type.UINT16})
_PLAIN = FLOATS | INDICES | QUANTISED | {Type.UINT32, Type.UINT64, Type.BOOL, Type.STRING}
_FLOAT8 = frozenset({Type.FLOAT8E4M3FN, Type.FLOAT8E4M3FNUZ, Type.FLOAT8E5M2, Type.FLOAT8E5M2FNUZ})


@cache
def movable_types(opset: int) -> frozenset[int]:
    """What Transpose and Reshape both take. The result of an unknown operator is taken to be among them."""
    return _PLAIN | {Type.UNDEFINED} | ({Type.BFLOAT16} if opset >= 13 else set()) | (_FLOAT8 if opset >= 21 else set())


@cache
def element_bytes(dtype: int) -> int:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(dtype).itemsize
    except KeyError:
        return 4


@cache
def has_array_type(dtype: int) -> bool:
    """Whether the installed onnx unpacks such a tensor into an array of its own type, as it does int4 from 1.19."""
    with suppress(KeyError):
        return onnx.helper.tensor_dtype_to_np_dtype(dtype).type.__module__ == "ml_dtypes"
    return False


def sample_bytes(value: Value) -> int:
    """The tensor's size in memory, at the sample sizes."""
    return max(0, sample(product(value.shape or ()))) * element_bytes(value.dtype)
