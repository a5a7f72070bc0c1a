"""onnxruntime on a CPU with its optimisations off, which says what a model computes."""

import re
from functools import cache
from timeit import timeit
from typing import Any

from layoutopt.files.source import Source
from layoutopt.interface.ports import Data, Values

_FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_LONGEST_MESSAGE = 240
_NOISE = re.compile(
    r"Node \(<node \d+>\) |\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?)?"
)


class RunError(Exception):
    """onnxruntime refused a model or its inputs. `position` is the index of the node that it blames."""

    def __init__(self, cause: Exception) -> None:
        blamed = re.search(r"<node (\d+)>", str(cause))
        self.position = int(blamed[1]) if blamed else None
        message = _NOISE.sub("", str(cause).rpartition("Status Message:")[2])
        printable = "".join(character if character.isprintable() else " " for character in message)
        super().__init__(" ".join(printable.split())[:_LONGEST_MESSAGE])


class LoadError(RunError):
    """It refused the model, whatever the inputs."""


class ReferenceSession:
    def __init__(self, session: Any) -> None:
        self._session = session
        self.output_types: list[str] = [output.type for output in session.get_outputs()]

    def run(self, feeds: Values) -> list[Data]:
        try:
            return list(self._session.run(None, feeds))
        except Exception as error:  # its exceptions have no base of their own
            raise RunError(error) from error

    def cost(self, feeds: Values) -> float:
        return 1000 * timeit(lambda: self.run(feeds), number=1)


class ReferenceRuntime:
    unit = "ms"

    def load(self, source: Source) -> ReferenceSession:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        # All three trade memory for speed over many runs, and we make few.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if source.folder:
            options.add_session_config_entry(_DATA_FOLDER, str(source.folder.resolve()))
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        model, cpu = source.proto.SerializeToString(), ["CPUExecutionProvider"]
        try:  # with its fallback on, onnxruntime prints its errors
            return ReferenceSession(onnxruntime.InferenceSession(model, options, cpu, enable_fallback=False))
        except Exception as error:
            raise LoadError(error) from error


REFERENCE = ReferenceRuntime()


@cache
def known_operators() -> frozenset[tuple[str, str]]:
    """By domain and type."""
    from onnxruntime.capi import onnxruntime_pybind11_state as bindings

    return frozenset((schema.domain, schema.name) for schema in bindings.get_all_operator_schema())
