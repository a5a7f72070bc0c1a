"""A runtime for the child process to import."""

import os

import onnxruntime

from layoutopt.runtimes.protocol import Placement


class Flawed:
    """Finds a model with fewer than 8 Transposes cheap, and does one thing wrong with it."""

    def __init__(self, flaw, job):
        self._flaw = flaw if job.model.read_bytes().count(b'"\tTranspose') < 8 else None
        self._outputs = onnxruntime.InferenceSession(str(job.model)).run(None, job.feeds)
        self.placement = Placement(on_cpu=int(self._flaw == "on the CPU"), partitions=1)

    def run(self):
        if self._flaw == "crashes":
            os._exit(3)
        return [output + 1 for output in self._outputs] if self._flaw == "other values" else self._outputs

    def cost(self):
        return 1 if self._flaw else 2
