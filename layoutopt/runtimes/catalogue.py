"""The runtimes, by the names that users give."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from layoutopt.errors import UsageError
from layoutopt.runtimes import command, libraries, providers, qnn
from layoutopt.runtimes.protocol import Job, Runtime, Session

# `qnn` is the channels-last target that needs no functions, which few runtimes load.
_STANDARD_TARGETS = ("onnx", "nchw", "qnn")
_LIBRARIES: dict[str, tuple[str, Callable[[Job], Session], Callable[[], object]]] = {
    "openvino": ("openvino", libraries.load_openvino, libraries.start_openvino),
    "mnn": ("MNN", libraries.load_mnn, partial(import_module, "MNN")),
    "opencv": ("cv2", libraries.load_opencv, partial(import_module, "cv2")),
    "tract": ("tract", libraries.load_tract, partial(import_module, "tract")),
}
"""By the name of the runtime and of its extra: the module, how to load a model, and how to start."""
_NAMES = ("onnxruntime", "onnxruntime:PROVIDER", *_LIBRARIES, *(f"qnn:{chip}" for chip in qnn.SOC_MODELS))


def find_runtime(spelling: str) -> Runtime:
    """Imports none of the runtime's packages."""
    kind, _, detail = (part.strip() for part in str(spelling).partition(":"))
    kind = kind.lower()
    if kind == "command":
        load = partial(command.Command, command.split(detail), Path.cwd())
        return Runtime(f"command:{detail}", "units", "command", (*_STANDARD_TARGETS, "nhwc"), load)
    if kind == "onnxruntime":
        name, provider = f"{kind}:{detail}" if detail else kind, detail or providers.CPU
        start, is_cpu = partial(providers.find_provider, provider), provider.lower() in ("cpu", providers.CPU.lower())
        return Runtime(name, "ms", "time", _STANDARD_TARGETS, partial(providers.load, provider), start, not is_cpu)
    if kind == "qnn" and (chip := detail.lower()) in qnn.SOC_MODELS:
        _require("onnxruntime_qnn", extra=kind)
        return Runtime(f"qnn:{chip}", "cycles", "estimate", ("qnn",), partial(qnn.load, chip), qnn.devices)
    if kind in _LIBRARIES and not detail:
        module, load_model, start_library = _LIBRARIES[kind]
        _require(module, extra=kind)
        return Runtime(kind, "ms", "time", _STANDARD_TARGETS, load_model, start_library)
    raise UsageError(f"unknown runtime `{spelling}`; choose {', '.join(_NAMES)} or 'command:PROGRAM ARG... {{model}}'")


def _require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise UsageError(f"{extra} is not installed; add it with: pip install 'layoutopt[{extra}]'")
