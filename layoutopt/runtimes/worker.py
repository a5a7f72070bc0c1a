"""What runs in the child process: it answers pickled calls until its input ends."""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from layoutopt.runtimes.protocol import Job, Placement, RunFailure, Runtime, Session

_LONGEST_MESSAGE = 240


class Loaded(NamedTuple):
    outputs: list[Any] | None
    placement: Placement | None


class Worker:
    """Knows a session by its job's folder."""

    def __init__(self) -> None:
        self._sessions: dict[Path, Session] = {}

    def start(self, runtime: Runtime) -> None:
        self._runtime = runtime
        with _failing("cannot be used"):
            if runtime.start:
                runtime.start()

    def load(self, job: Job) -> Loaded:
        with _failing("does not load"):
            session = self._runtime.load(job)
        with _failing("does not run"):
            outputs = session.run()  # also warms it up
        self._sessions[job.folder] = session
        return Loaded(outputs, session.placement)

    def cost(self, folder: Path) -> float:
        with _failing("does not run"):
            return self._sessions[folder].cost()

    def drop(self, folder: Path) -> None:
        del self._sessions[folder]


@contextmanager
def _failing(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each runtime has exceptions of its own
        text = " ".join(str(error).split()) or type(error).__name__
        if len(text) > _LONGEST_MESSAGE:  # the cause may stand at either end
            text = f"{text[: _LONGEST_MESSAGE // 3]} ... {text[-2 * _LONGEST_MESSAGE // 3 :]}"
        raise RunFailure(text if isinstance(error, RunFailure) else f"{what}: {text}") from None


def serve() -> None:
    worker, answers = Worker(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # runtimes print, and that must not get between the answers
    with suppress(EOFError, BrokenPipeError):
        while True:
            method, argument = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(worker, method)(argument)
            except RunFailure as failure:
                answer = failure
            answers.write(pickle.dumps(answer))
            answers.flush()
