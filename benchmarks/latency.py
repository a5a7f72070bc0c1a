"""Times models in onnxruntime, in turns, so that noise on the machine hits them alike."""

import math
import time
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime as ort

Feeds = dict[str, np.ndarray]
MIN_ROUNDS = 7


def fastest_runs(jobs: Sequence[tuple[onnx.ModelProto, Feeds]], seconds: float) -> list[float]:
    """Each model's fastest run on one thread, with all of onnxruntime's own optimisations on."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    sessions = [ort.InferenceSession(model.SerializeToString(), options) for model, _ in jobs]
    best, rounds, end = [math.inf] * len(jobs), 0, time.perf_counter() + seconds
    while rounds < MIN_ROUNDS or time.perf_counter() < end:
        for index, (session, (_, feeds)) in enumerate(zip(sessions, jobs, strict=True)):
            start = time.perf_counter()
            session.run(None, feeds)
            best[index] = min(best[index], time.perf_counter() - start)
        rounds += 1
    return best
