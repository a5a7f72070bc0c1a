"""Runtimes for the child process to import."""

import os

import onnxruntime

from layoutopt.runtimes.protocol import Offload, Session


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
