"""A chip for the child process to import. It computes in float16, and leaves each Loop to the CPU."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from layoutopt.runtimes.protocol import Offload, Session


def rounded(array):
    is_float = array.dtype == np.float32
    return np.clip(array, -65504, 65504).astype(np.float16).astype(np.float32) if is_float else array


def chip(quirks, workload):
    """Each node costs 10. `quirks` says by operator what else is the matter with it."""
    model = onnx.load(workload.model)
    found = [quirks.get(node.op_type) for node in model.graph.node]
    with Path(os.environ["COMPILED"]).open("a") as log:
        log.write("compiled\n")
    if "does not compile" in found:
        raise ValueError("no kernel")
    on_cpu = [node for node in model.graph.node if node.op_type == "Loop" or quirks.get(node.op_type) == "on the CPU"]

    def compute(feeds):
        values = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer} | feeds
        for node, quirk in zip(model.graph.node, found, strict=True):
            store = np.asarray if node in on_cpu else rounded
            given = {name: store(value) for name, value in values.items()}
            results = ReferenceEvaluator(_alone(node, model)).run(None, given)
            results = [result * 1.5 if quirk == "wrong" else result for result in results]
            values |= zip(node.output, map(store, results), strict=True)
        return [values[output.name] for output in model.graph.output]

    cost = 10 * (len(found) - len(on_cpu)) + 1000 * found.count("slow")
    return Session(lambda: cost, None, Offload(len(on_cpu), 1), compute=compute, traffic=1 + found.count("moves much"))


def _alone(node, model):
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    return onnx.helper.make_model(onnx.helper.make_graph([node], "node", [], outputs), opset_imports=model.opset_import)
