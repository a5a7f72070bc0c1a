"""Sessions of onnxruntime on a CPU with its optimisations off, by number. A child imports this, so it is kept light."""

from typing import Any

from layoutopt.runtimes.telemetry import import_onnxruntime

FATAL_ONLY = 4
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_OPEN: dict[int, Any] = {}


def version() -> str:
    return str(import_onnxruntime().__version__)


def load(number: int, model: bytes | str, folder: str | None) -> list[str]:
    """The types of the outputs."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = FATAL_ONLY
    # All three trade memory for speed over many runs, and we make few.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folder:
        options.add_session_config_entry(_DATA_FOLDER, folder)
    # With its fallback on, onnxruntime prints its errors.
    _OPEN[number] = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    _OPEN[number].disable_fallback()
    return [output.type for output in _OPEN[number].get_outputs()]


def run(number: int, feeds: dict[str, Any]) -> list[Any]:
    options = import_onnxruntime().RunOptions()
    options.log_severity_level = FATAL_ONLY
    return list(_OPEN[number].run(None, feeds, options))


def drop(number: int) -> None:
    _OPEN.pop(number, None)
