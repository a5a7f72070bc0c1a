"""Runtimes for the child process to import."""

import os
from pathlib import Path

import onnx
import onnxruntime

from layoutopt.runtimes.protocol import Kernel, Offload, Profile, Reason, Session


def is_a_result(workload):
    return workload.model.read_bytes().count(b'"\tTranspose') < 8


def flawed(flaw, workload):
    """Finds a result cheap, and does one thing wrong with it."""
    flaw = flaw if is_a_result(workload) or "always" in flaw else ""
    if flaw == "crashes":
        os._exit(3)
    outputs = onnxruntime.InferenceSession(str(workload.model)).run(None, workload.feeds)
    outputs = [output + 1 for output in outputs] if "other values" in flaw else outputs
    return Session(lambda: 1 if flaw else 2, outputs, Offload(on_cpu=int(flaw == "on the CPU"), partitions=1))


def estimated(original, result, workload):
    cycles, *offload = result if is_a_result(workload) else original
    return Session(lambda: cycles, None, Offload(*offload))


def compiler(workload):
    """Each node costs 10, a Gelu right behind a LayerNormalization 1,000, and Det is refused. It fails on a Sin."""
    nodes = onnx.load(workload.model).graph.node
    if any(node.op_type == "Sin" for node in nodes):
        raise ValueError("an error that names no node")
    normed = {node.output[0] for node in nodes if node.op_type == "LayerNormalization"}
    kernels = {node.name: Kernel(f"fused_{node.name}_0", node.op_type) for node in nodes}
    costs = {
        kernels[n.name]: 1000 if n.input[0] in normed and n.op_type == "Gelu" else 10
        for n in nodes
        if n.op_type != "Det"
    }
    refused = {kernels[n.name]: Reason("no such operator", "replace it") for n in nodes if n.op_type == "Det"}
    with Path(os.environ["COMPILED"]).open("a") as log:
        log.write("profiled\n" if workload.is_profiled else "part\n")
    total = sum(1000 if n.input[0] in normed and n.op_type == "Gelu" else 10 for n in nodes if n.op_type != "Det")
    return Session(lambda: total, None, Offload(len(refused), 1), Profile(costs, refused))
