"""Whether another runtime gives onnxruntime's values. It has other kernels, so this is coarser than verification."""

from typing import Any

import numpy as np
from onnx import TensorProto

from layoutopt.files import Source
from layoutopt.files.protos import all_nodes, all_tensors
from layoutopt.interface import ports
from layoutopt.runtimes.protocol import Runtime
from layoutopt.verification import outputs_agree

_FINE, _COARSE = 1e-3, 2e-2
_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)


def is_quantised(source: Source) -> bool:
    return any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in all_nodes(source.proto))


def tolerance_for(source: Source, runtime: Runtime) -> float:
    """As a share of a value. Runtimes round 8 and 16 bits at places of their own choice."""
    types = [tensor.data_type for tensor in all_tensors(source.proto)]
    types += [port.type.tensor_type.elem_type for port in (*source.proto.graph.input, *source.proto.graph.output)]
    return (
        _COARSE if is_quantised(source) or runtime.may_use_halves or any(kind in _HALVES for kind in types) else _FINE
    )


def values_agree(want: list[Any] | None, got: list[Any] | None, tolerance: float) -> bool:
    wanted, given = list(ports.arrays_in(want)), list(ports.arrays_in(got))
    return len(wanted) == len(given) and all(_agree(a, b, tolerance) for a, b in zip(wanted, given, strict=True))


def _agree(want: np.ndarray, got: np.ndarray, tolerance: float) -> bool:
    if ports.is_float(want.dtype) or want.squeeze().shape != got.squeeze().shape:
        return outputs_agree([want], [got], tolerance)
    if ports.is_integer(want.dtype) and want.dtype.itemsize <= 2 and tolerance == _COARSE:  # quantised values
        return outputs_agree([want.astype(np.float32)], [got], tolerance)
    return bool(
        np.count_nonzero(want.ravel() != got.ravel()) <= tolerance * want.size
    )  # as where an ArgMax nearly ties
