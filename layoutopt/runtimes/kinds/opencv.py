"""OpenCV, on one thread of the CPU, in float32."""

from functools import partial
from importlib import import_module
from typing import Any

from layoutopt.runtimes.protocol import Runtime, Session, Workload, timed

SPELLINGS = ("opencv",)


def runtime(detail: str) -> Runtime | None:
    return None if detail else Runtime("opencv", _load, partial(import_module, "cv2"), "cv2")


def _load(workload: Workload) -> Session:
    import cv2

    cv2.setNumThreads(1)
    network = cv2.dnn.readNetFromONNX(str(workload.model))

    def forward() -> list[Any]:
        for name, array in workload.feeds.items():
            network.setInput(array, name)
        return list(network.forward(workload.outputs))

    return timed(forward)
