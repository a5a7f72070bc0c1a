"""Runs in the interpreter that has rknn-toolkit2, which may be an old one and knows nothing of layoutopt.

Each line of its input is a call in JSON, and gets a line in answer: null, or what went wrong. Arrays travel as files.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from importlib import import_module
from typing import Any

_built: list[Any] = []
"""The last model, which is all that is kept."""


def start() -> None:
    import_module("rknn.api")


def build(model: str, platform: str, dataset: str | None, output: str | None) -> None:
    while _built:
        _built.pop().release()
    _built.append(toolkit := import_module("rknn.api").RKNN(verbose=True))
    toolkit.config(target_platform=platform)
    _require(toolkit.load_onnx(model=model), "load the model")
    _require(toolkit.build(do_quantization=bool(dataset), dataset=dataset), "build the model")
    if output:
        _require(toolkit.export_rknn(output), "write its file")


def simulate(feeds: str, outputs: str) -> None:
    import numpy as np

    _require(_built[0].init_runtime(target=None), "start its simulator")
    with np.load(feeds) as stored:
        arrays = list(stored.values())
    np.savez(outputs, *_built[0].inference(arrays, data_format=["nchw"] * len(arrays)))  # which means: as they are


def _require(status: int, step: str) -> None:
    if status:
        raise ValueError(f"the toolkit cannot {step}")


def _answer(function: str, folder: str, log: str, arguments: list[Any]) -> str | None:
    os.chdir(folder)
    file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for stream in (1, 2):
        os.dup2(file, stream)
    os.close(file)
    try:
        globals()[function](*arguments)
    except (Exception, SystemExit) as error:
        return str(error) or type(error).__name__
    finally:
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)  # the compiler's own part of the log
    return None


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    for line in sys.stdin:
        print(json.dumps(_answer(**json.loads(line))), file=answers, flush=True)
