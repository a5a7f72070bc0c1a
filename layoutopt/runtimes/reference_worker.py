"""Sessions of onnxruntime on a CPU with its optimisations off, in this process or as a child's main program.

It imports nothing of layoutopt, so that a child starts quickly.
"""

import os
import pickle
import queue
import sys
import threading
from typing import Any

_FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Sessions:
    """Knows each by a number."""

    def __init__(self) -> None:
        self._open: dict[int, Any] = {}

    def load(self, number: int, model: bytes | str, folder: str | None) -> list[str]:
        """The types of the outputs."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        # All three trade memory for speed over many runs, and we make few.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if folder:
            options.add_session_config_entry(_DATA_FOLDER, folder)
        # With its fallback on, onnxruntime prints its errors.
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
        session.disable_fallback()
        self._open[number] = session
        return [output.type for output in session.get_outputs()]

    def run(self, number: int, feeds: dict[str, Any]) -> list[Any]:
        import onnxruntime

        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        return list(self._open[number].run(None, feeds, options))

    def drop(self, number: int) -> None:
        self._open.pop(number, None)


def _listen(calls: "queue.SimpleQueue[Any]") -> None:
    """In a thread of its own, so that even a run that hangs ends with the parent."""
    try:
        while True:
            calls.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever is printed must not get between the answers
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sessions, calls = Sessions(), queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=[calls], daemon=True).start()
    answer = None
    while True:
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
        method, *arguments = calls.get()
        try:
            answer = getattr(sessions, method)(*arguments)
        except Exception as error:  # onnxruntime's own cannot be pickled
            answer = RuntimeError(str(error))


if __name__ == "__main__":
    sys.path[:] = sys.argv[1:]
    import onnxruntime  # noqa: F401  # a failure here is no model's

    _serve()
