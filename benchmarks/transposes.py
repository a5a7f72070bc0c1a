"""Counts a model's Transposes, and reads from onnxruntime's profile how many bytes they write."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

Feeds = dict[str, np.ndarray]
NATIVE_KERNELS = "layoutopt.nhwc"
LABEL = re.compile(r"counted_transpose_(\d+)_")
FLOAT_BYTES = 4


def nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from nested(inner for attribute in node.attribute for inner in attribute.g.node)


def transposes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those of the graph, its subgraphs and its functions, but for the functions that stand for hardware kernels."""
    owners = [model.graph, *(function for function in model.functions if function.domain != NATIVE_KERNELS)]
    return [node for owner in owners for node in nested(owner.node) if node.op_type == "Transpose"]


def profiled_run(model: onnx.ModelProto, feeds: Feeds) -> tuple[list[np.ndarray], int]:
    """The outputs and the bytes moved, with onnxruntime's optimisations off. Renames the model's Transposes."""
    counted = transposes(model)
    for number, node in enumerate(counted):
        node.name = f"counted_transpose_{number}_"
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_profiling = True
    with tempfile.TemporaryDirectory() as folder:
        options.profile_file_prefix = str(Path(folder, "run"))
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        outputs = session.run(None, feeds)
        profile = json.loads(Path(session.end_profiling()).read_text())
    integer_bytes, moved = _quantised_element_sizes(model.graph), 0
    for event in profile:
        if (label := LABEL.search(event["name"])) and event["args"].get("op_name") == "Transpose":
            element = integer_bytes.get(counted[int(label[1])].output[0], FLOAT_BYTES)
            moved += int(event["args"].get("output_size", 0)) * element // FLOAT_BYTES
    return outputs, moved


def _quantised_element_sizes(graph: onnx.GraphProto) -> dict[str, int]:
    """By output, for Transposes between DequantizeLinear and QuantizeLinear: a runtime moves the integers there."""
    readers = defaultdict(set, {value.name: {"output"} for value in graph.output})
    for node in nested(graph.node):
        for name in node.input:
            readers[name].add(node.op_type)
    sizes = {t.name: onnx.helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in graph.initializer}
    zero_points = {n.output[0]: "".join(n.input[2:]) for n in graph.node if n.op_type == "DequantizeLinear"}
    return {
        node.output[0]: sizes.get(zero_points[node.input[0]], 1)
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0] in zero_points
        if readers[node.output[0]] == {"QuantizeLinear"}
    }
