"""onnxruntime on a CPU with its optimisations off, which says what a model computes."""

import itertools
import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import onnx

from layoutopt.files.protos import all_tensors
from layoutopt.files.source import Source
from layoutopt.interface.ports import Data, Values
from layoutopt.runtimes.reference_worker import Sessions

_FIRST_WITH_A_DATA_FOLDER = (1, 23)
_LONGEST_MESSAGE = 240
_NOISE = re.compile(
    r"Node \(<node \d+>\) |\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+ (?:[^()]*\([^()]*\)(?: const)?)?"
)


class RunError(Exception):
    """onnxruntime refused a model or its inputs. `position` is the index of the node that it blames."""

    def __init__(self, cause: BaseException) -> None:
        blamed = re.search(r"<node (\d+)>", str(cause))
        self.position = int(blamed[1]) if blamed else None
        message = _NOISE.sub("", str(cause).rpartition("Status Message:")[2])
        printable = "".join(character if character.isprintable() else " " for character in message)
        super().__init__(" ".join(printable.split())[:_LONGEST_MESSAGE])


class LoadError(RunError):
    """It refused the model, whatever the inputs."""


class CrashError(RunError):
    """It took its process down, with all sessions."""


class StallError(CrashError):
    """It ran out of time or memory, which says nothing about the model."""


class ReferenceRuntime:
    """Runs in this process. `crashes` counts how often all sessions were lost."""

    def __init__(self) -> None:
        self.crashes = 0
        self._sessions, self._numbers = Sessions(), itertools.count()

    def load(self, source: Source) -> "ReferenceSession":
        number = next(self._numbers)
        try:
            with _loadable(source) as (model, folder):
                return ReferenceSession(self, number, self.call("load", number, model, folder))
        except RunError as error:
            raise LoadError(error.__cause__ or error) from error

    def call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._sessions, method)(*arguments)
        except Exception as error:  # its exceptions have no base of their own
            raise RunError(error) from error

    def drop(self, number: int) -> None:
        self._sessions.drop(number)


class ReferenceSession:
    def __init__(self, runtime: ReferenceRuntime, number: int, output_types: list[str]) -> None:
        self.output_types = output_types
        self._runtime, self._number, self._crashes = runtime, number, runtime.crashes
        weakref.finalize(self, runtime.drop, number)

    @property
    def is_lost(self) -> bool:
        return self._crashes != self._runtime.crashes

    def run(self, feeds: Values) -> list[Data]:
        return list(self._runtime.call("run", self._number, feeds))


REFERENCE = ReferenceRuntime()


@contextmanager
def _loadable(source: Source) -> Iterator[tuple[bytes | str, str | None]]:
    """The model, and the folder of its external data. An older onnxruntime finds that only from a model's file."""
    folder = source.folder and source.folder.resolve()
    is_older = tuple(map(int, version().split(".")[:2])) < _FIRST_WITH_A_DATA_FOLDER
    if not (folder and is_older and any(tensor.external_data for tensor in all_tensors(source.proto))):
        yield source.proto.SerializeToString(), str(folder) if folder else None
        return
    model = onnx.ModelProto()
    model.CopyFrom(source.proto)
    with tempfile.TemporaryDirectory(prefix="layoutopt-") as scratch:
        path = Path(scratch).resolve() / "model.onnx"
        for entry in (entry for tensor in all_tensors(model) for entry in tensor.external_data):
            if entry.key == "location":
                entry.value = os.path.relpath(folder / entry.value, path.parent)
        path.write_bytes(model.SerializeToString())
        yield str(path), None


def version() -> str:
    import onnxruntime

    return str(onnxruntime.__version__)


@cache
def known_operators() -> frozenset[tuple[str, str]]:
    """By domain and type."""
    from onnxruntime.capi import onnxruntime_pybind11_state as bindings

    return frozenset((schema.domain, schema.name) for schema in bindings.get_all_operator_schema())
