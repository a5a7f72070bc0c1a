"""What the help says of the chips. It reads their folders, as importing the library would take a second."""

from importlib.util import find_spec
from pathlib import Path

import tomli

_LIBRARY = find_spec("layoutopt")
assert _LIBRARY and _LIBRARY.origin
_FOLDER = Path(_LIBRARY.origin).with_name("chips")
_PROFILES = {path.stem: tomli.loads(path.read_text("utf-8")) for path in sorted(_FOLDER.glob("*/*.toml"))}

TARGETS = {
    "onnx": "onnxruntime on a CPU (the default)",
    "nchw": "channels-first back ends that run the graph as given",
    "nhwc": "channels-last hardware that maps our functions to its kernels",
    **{name: profile["runtime"] for name, profile in _PROFILES.items()},
}
RUNTIMES = [line for path in sorted(_FOLDER.glob("*/runtimes.txt")) for line in path.read_text("utf-8").splitlines()]
_TARGET, _RUNTIME = next((name, each["check_with"]) for name, each in _PROFILES.items() if "check_with" in each)


def with_a_chip(examples: str) -> str:
    return examples.replace("{target}", _TARGET).replace("{runtime}", _RUNTIME)
