"""A runtime's sessions in a child process."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from layoutopt.errors import UsageError
from layoutopt.runtimes.child import Child, Crashed, Raised
from layoutopt.runtimes.protocol import Offload, Profile, RunFailure, Runtime, Session, Workload

T = TypeVar("T")
_START_SECONDS = 60
_LONGEST_MESSAGE = 240
_OPEN: dict[Path, Session] = {}
"""In the child, by the folders of their workloads."""


class Loaded(NamedTuple):
    outputs: list[Any] | None
    offload: Offload | None
    profile: Profile
    traffic: float | None


class Worker:
    """Each call has `time_limit` seconds, and raises RunFailure. What a crash has lost is loaded again."""

    def __init__(self, runtime: Runtime, folder: Path, time_limit: float) -> None:
        self.time_limit, self.child = time_limit, Child(folder)
        self._runtime = runtime
        self._loaded: set[Workload] = set()

    def call(self, failing: str, function: Callable[..., T], *arguments: object) -> T:
        """Any function, once the runtime has started. What it raises is told behind the words `failing`."""
        if not self.child.is_running:
            self._loaded.clear()
            try:
                self.child.call(_start, self._runtime, seconds=_START_SECONDS)
            except (Crashed, Raised) as error:
                raise UsageError(f"{self._runtime.name} cannot be used: {_short(error)}") from None
        return self._call(failing, function, *arguments)

    def load(self, workload: Workload) -> Loaded:
        loaded = self.call("does not load", _load, self._runtime, workload)
        self._loaded.add(workload)
        return loaded

    def cost(self, workload: Workload) -> float:
        return self._ask(_cost, workload)

    def compute(self, workload: Workload, feeds: dict[str, Any]) -> list[Any]:
        return self._ask(_compute, workload, feeds)

    def drop(self, workload: Workload) -> None:
        if self.child.is_running and workload in self._loaded:
            self._loaded.remove(workload)
            with suppress(RunFailure):
                self._call("", _drop, workload.folder)

    def _ask(self, function: Callable[..., T], workload: Workload, *arguments: object) -> T:
        if not (self.child.is_running and workload in self._loaded):
            self.load(workload)
        return self._call("does not run", function, workload.folder, *arguments)

    def _call(self, failing: str, function: Callable[..., T], *arguments: object) -> T:
        try:
            answer: T = self.child.call(_blaming, failing, function, *arguments, seconds=self.time_limit)
        except (Crashed, Raised) as error:
            advice = "; a larger --effort allows more" if str(error).startswith("takes over") else ""
            raise RunFailure(_short(error) + advice) from None
        return answer


def _short(error: Exception) -> str:
    """The cause may stand at either end."""
    text, third = " ".join(str(error).split()), _LONGEST_MESSAGE // 3
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:third]} ... {text[-2 * third :]}"


def _blaming(failing: str, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # each runtime has exceptions of its own
        raise error if isinstance(error, RunFailure) else RunFailure(f"{failing}: {error}") from None


def _start(runtime: Runtime) -> None:
    runtime.start()


def _load(runtime: Runtime, workload: Workload) -> Loaded:
    session = _OPEN[workload.folder] = runtime.load(workload)
    return Loaded(session.outputs, session.offload, session.profile, session.traffic)


def _cost(folder: Path) -> float:
    return _OPEN[folder].cost()


def _compute(folder: Path, feeds: dict[str, Any]) -> list[Any]:
    if not (compute := _OPEN[folder].compute):
        raise RunFailure("shows no values in this runtime")
    return compute(feeds)


def _drop(folder: Path) -> None:
    del _OPEN[folder]
