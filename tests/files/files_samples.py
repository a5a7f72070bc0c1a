"""Small models and drafts for the tests of reading and writing."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from layoutopt.files import Draft, Weight


def matrix(start=0):
    return np.arange(start, start + 600, dtype=np.float32).reshape(20, 30)


def model_with(*tensors):
    """Returns its tensors: by default a big one, `w`, and a small one."""
    tensors = tensors or (numpy_helper.from_array(matrix(), "w"), numpy_helper.from_array(np.int64([1, 2]), "small"))
    nodes = [helper.make_node("Identity", [t.name], [f"{t.name}_out"]) for t in tensors]
    outputs = [helper.make_tensor_value_info(f"{t.name}_out", t.data_type, t.dims) for t in tensors]
    graph = helper.make_graph(nodes, "sample", [], outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


def save_external(path, model=None, location="weights.bin"):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model or model_with(), path, save_as_external_data=True, location=location, convert_attribute=True)
    return path


def draft_of(source):
    """Every initializer is pending."""
    proto = onnx.ModelProto()
    proto.CopyFrom(source.proto)
    proto.graph.ClearField("initializer")
    pending = [
        (proto.graph.initializer.add(name=tensor.name), Weight(tensor, source.folder))
        for tensor in source.proto.graph.initializer
    ]
    return Draft(proto, pending, source)


def first_weight(path):
    """As the onnx package reads it."""
    return numpy_helper.to_array(onnx.load(path).graph.initializer[0])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
