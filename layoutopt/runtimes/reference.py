"""onnxruntime on a CPU with its optimisations off, which says what a model computes."""

import itertools
import os
import re
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TypeVar

import onnx

from layoutopt.errors import printable
from layoutopt.files.protos import all_tensors
from layoutopt.files.source import Source
from layoutopt.interface.ports import Data, Values
from layoutopt.runtimes import unoptimised
from layoutopt.runtimes.child import Child, Crashed, Raised, Stalled
from layoutopt.runtimes.telemetry import import_onnxruntime
from layoutopt.runtimes.unoptimised import version as version

T = TypeVar("T")
_NUMBERS = itertools.count()
_START_SECONDS = 60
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
        super().__init__(printable(" ".join(message.split()))[:_LONGEST_MESSAGE])


class LoadError(RunError):
    """It refused the model, whatever the inputs."""


class CrashError(RunError):
    """It took its process down, with all sessions."""


class StallError(CrashError):
    """It ran out of time or memory, which says nothing about the model."""


class ReferenceRuntime:
    """Runs in this process."""

    @property
    def crashes(self) -> int:
        """How often all sessions were lost."""
        return 0

    def load(self, source: Source) -> "ReferenceSession":
        number = next(_NUMBERS)
        try:
            with _loadable(source) as (model, folder):
                return ReferenceSession(self, number, self.call(unoptimised.load, number, model, folder))
        except RunError as error:
            raise LoadError(error.__cause__ or error) from error

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return function(*arguments)
        except Exception as error:  # its exceptions have no base of their own
            raise RunError(error) from error

    def drop(self, number: int) -> None:
        unoptimised.drop(number)


class ReferenceChild(ReferenceRuntime):
    """For sizes that nobody has tested, where onnxruntime may crash. With `patience`, a run has that many seconds."""

    def __init__(self, folder: Path | None = None) -> None:
        self.patience: float | None = None
        self.longest_run = 0.0
        self._child, self._dropped = Child(folder), list[int]()

    @property
    def crashes(self) -> int:
        return self._child.endings

    def start(self) -> bool:
        """False where a child cannot be had, as in a frozen program."""
        try:
            return bool(self._child.call(version, seconds=_START_SECONDS))
        except (Crashed, Raised):
            return False

    def close(self) -> None:
        self._child.close()

    def renew(self) -> None:
        """Go on in a new process, whose unwritten memory holds other bytes where the C library offers that."""
        self.close()
        self._child.environment["MALLOC_PERTURB_"] = str(171 + self.crashes % 20)

    def drop(self, number: int) -> None:
        self._dropped.append(number)  # a finaliser may run in the middle of a call

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        is_a_run, began = function is unoptimised.run, time.monotonic()
        try:
            while self._dropped:
                self._child.call(unoptimised.drop, self._dropped.pop())
            answer = self._child.call(function, *arguments, seconds=self.patience if is_a_run else None)
        except Raised as error:
            raise RunError(error) from error
        except Crashed as error:
            raise (StallError if isinstance(error, Stalled) else CrashError)(Crashed(f"onnxruntime {error}")) from None
        self.longest_run = max(self.longest_run, time.monotonic() - began if is_a_run else 0)
        return answer


class ReferenceSession:
    def __init__(self, runtime: ReferenceRuntime, number: int, output_types: list[str]) -> None:
        self.output_types = output_types
        self._runtime, self._number, self._crashes = runtime, number, runtime.crashes
        weakref.finalize(self, runtime.drop, number)

    @property
    def is_lost(self) -> bool:
        return self._crashes != self._runtime.crashes

    def run(self, feeds: Values) -> list[Data]:
        return self._runtime.call(unoptimised.run, self._number, feeds)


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


@cache
def known_operators() -> frozenset[tuple[str, str]]:
    """By domain and type."""
    schemas = import_onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return frozenset((schema.domain, schema.name) for schema in schemas)
