"""Talks to rknn-toolkit2. It pins old packages, so it runs in the Python that RKNN_PYTHON names, or else in ours."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from layoutopt.chips.rockchip import logs
from layoutopt.errors import UsageError
from layoutopt.runtimes.child import ending

VARIABLE = "RKNN_PYTHON"
_ASK_VERSION = "from importlib.metadata import version; print(version('rknn-toolkit2'))"
_LOG = "toolkit.log"


def interpreter() -> str:
    """Links stay as they are, since a virtual environment is known by the path of its link."""
    if not (given := os.environ.get(VARIABLE, "").strip()):
        return sys.executable
    path = Path(given).expanduser()
    if not (found := shutil.which(path / "bin" / "python" if path.is_dir() else os.path.expanduser(given))):  # noqa: PTH111
        raise UsageError(f"{VARIABLE} is `{given}`, which is no Python that can be run")
    return str(Path(found).absolute())


@cache
def version(python: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = [python, "-c", _ASK_VERSION]
        if answer := subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60):
            return answer.decode(errors="replace").strip()
    raise UsageError(
        f"rknn-toolkit2 is not installed in {python}; set it up as docs/rockchip.md says, and set {VARIABLE}"
    )


class Order(NamedTuple):
    """What to build. The toolkit litters `folder`."""

    model: Path
    platform: str
    folder: Path
    dataset: Path | None = None
    output: Path | None = None


class Toolkit:
    """One process for many models, as it takes seconds to start. It ends with ours, and starts again after a crash."""

    def __init__(self, python: str) -> None:
        self._python = python
        self._process: subprocess.Popen[str] | None = None
        self._last: tuple[Order, list[logs.Layer]] | None = None

    def start(self) -> None:
        self._call("start", Path.cwd())

    def build(self, order: Order) -> list[logs.Layer]:
        if not self._last or self._last[0] is not order:
            self._last, (model, platform, folder, dataset, output) = None, order
            self._last = order, logs.layers_in(self._call("build", folder, model, platform, dataset, output))
        return self._last[1]

    def simulate(self, order: Order, feeds: dict[str, Any]) -> list[Any]:
        """The toolkit drops the inputs that nothing needs, and gives all floats as float32 and scalars as vectors."""
        graph, kept = onnx.load(order.model, load_external_data=False).graph, logs.inputs_of(self.build(order))
        np.savez(given := order.folder / "feeds.npz", *(feeds[each.name] for each in graph.input if each.name in kept))
        self._call("simulate", order.folder, given, got := order.folder / "outputs.npz")
        with np.load(got) as arrays:
            return [_as_declared(array, each) for array, each in zip(arrays.values(), graph.output, strict=True)]

    def _call(self, function: str, folder: Path, *arguments: object) -> str:
        """Gives what the toolkit printed."""
        command, pipe = [self._python, str(Path(__file__).with_name("script.py"))], subprocess.PIPE
        process = self._process = self._process or subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        assert process.stdin and process.stdout
        call = {"function": function, "folder": folder, "log": _LOG, "arguments": arguments}
        with suppress(OSError):
            print(json.dumps(call, default=str), file=process.stdin, flush=True)
        answer = process.stdout.readline()
        log = (folder / _LOG).read_text("utf-8", "replace") if (folder / _LOG).exists() else ""
        if not answer:
            self._process = self._last = None
            process.communicate()
            raise ValueError(
                ": ".join(filter(None, [f"the compiler {ending(process.returncode)}", logs.complaint(log)]))
            )
        if error := json.loads(answer):
            raise ValueError(logs.in_plain_words(error))
        return log


def _as_declared(array: Any, output: onnx.ValueInfoProto) -> Any:
    tensor = output.type.tensor_type
    array = array.reshape(()) if tensor.HasField("shape") and not tensor.shape.dim else array
    return array.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))


@cache
def toolkit_in(python: str) -> Toolkit:
    return Toolkit(python)
