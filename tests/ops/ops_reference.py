"""The operators in plain numpy, written from their documented meaning, and a way to run the real ones."""

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper

from layoutopt import ops


def segment_max(data, ids, num_segments, axis):
    rows = np.moveaxis(data, axis, 0)
    result = np.zeros((num_segments, *rows.shape[1:]), data.dtype)
    for segment in set(ids.tolist()):
        result[segment] = rows[ids == segment].max(axis=0)
    return np.moveaxis(result, 0, axis)


def xdivy(x, y):
    with np.errstate(all="ignore"):
        return np.where(x == 0, 0, x.astype(np.float32) / y.astype(np.float32)).astype(x.dtype)


def argmax(x, axis=0, keepdims=0, flatten=0, dtype=7):
    def first_largest(line):
        numbers = [at for at, value in enumerate(line) if value == value]
        return max(numbers, key=lambda at: line[at], default=0)

    index_type = {6: np.int32, 7: np.int64}[dtype]
    if flatten:
        return np.full((1,) * x.ndim * keepdims, first_largest(x.ravel()), index_type)
    lines = np.moveaxis(x, axis, -1)
    result = np.zeros(lines.shape[:-1], index_type)
    for position in np.ndindex(result.shape):
        result[position] = first_largest(lines[position])
    return np.expand_dims(result, axis) if keepdims else result


def model_of(nodes, inputs, outputs, opset=18, dynamic=False):
    """`inputs` and `outputs` map names to arrays of the right type and shape."""

    def declare(arrays):
        return [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim if dynamic else array.shape
            )
            for name, array in arrays.items()
        ]

    graph = helper.make_graph(nodes, "calls", declare(inputs), declare(outputs))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def run(model, inputs, optimise=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_computes(nodes, inputs, outputs, opset=18):
    """With fixed and dynamic sizes, as functions and inlined, with onnxruntime's optimisations on and off."""
    for dynamic in (False, True):
        defined = ops.define(model_of(nodes, inputs, outputs, opset, dynamic))
        for model in (defined, onnx.inliner.inline_local_functions(defined)):
            onnx.checker.check_model(model, full_check=True)
            for optimise in (False, True):
                for found, expected in zip(run(model, inputs, optimise), outputs.values(), strict=True):
                    np.testing.assert_array_equal(found, expected, strict=True)
