"""Calls functions in a process of its own, so that a crash or a hang is only a result."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, TypeVar

from layoutopt.runtimes import telemetry

T = TypeVar("T")
# multiprocessing would either fork a process that has threads, or run the user's main module again. The package is
# entered without its __init__, which would import the whole optimiser and take longer than most calls.
_PROGRAM = """
import sys, types
package = sys.modules["layoutopt"] = types.ModuleType("layoutopt")
package.__path__, sys.path[:] = sys.argv[1:2], sys.argv[2:]
from layoutopt.runtimes.child import serve
serve()
"""
_KILLED_ON_WINDOWS = (1, 0xC0000017, 0xC000012D)  # terminated, out of memory, out of page file


class Raised(Exception):
    """The function raised. Only the message comes back, as few runtimes' exceptions can be pickled."""


class Crashed(Exception):
    """The process ended, and all that it held is lost."""


class Stalled(Crashed):
    """It was killed, for want of time or memory."""


class Child:
    """Starts when it is needed, and again after it has ended. What it leaves in `folder` goes with that."""

    def __init__(self, folder: Path | None = None) -> None:
        self.environment = {telemetry.SWITCH: "1"} | ({"TMPDIR": str(folder)} if folder else {})
        self.endings = 0
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None

    def call(self, function: Callable[..., T], *arguments: object, seconds: float | None = None) -> T:
        """The function, its arguments and its result must be picklable."""
        process, is_late = self._process or self._start(), threading.Event()
        assert process.stdin and process.stdout

        def give_up() -> None:
            is_late.set()
            _kill(process)

        alarm = threading.Timer(threading.TIMEOUT_MAX if seconds is None else min(seconds, 1e6), give_up)
        alarm.daemon = True
        try:
            alarm.start()
            _send((function, arguments), process.stdin)
            answer: T | Raised = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)  # for its own status, not that of our kill
            self.close()
            raise Stalled(f"takes over {seconds:.3g} s") if is_late.is_set() else ending(process.returncode) from None
        finally:
            alarm.cancel()
        if isinstance(answer, Raised):
            raise answer
        return answer

    def close(self) -> None:
        """Ends the process, and all that it has started."""
        if process := self._process:
            self._process, self.endings = None, self.endings + 1
            with suppress(OSError), process:  # closes its pipes, and waits
                _kill(process)

    def _start(self) -> "subprocess.Popen[bytes]":
        if not sys.executable or getattr(sys, "frozen", False):
            raise Stalled("needs a child process, which a frozen program cannot start")
        paths = [Path(__file__).parent.parent, *map(Path, sys.path)]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *(str(path.absolute()) for path in paths)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=self._folder,
                env=os.environ | self.environment,
                start_new_session=True,
            )
        except OSError as error:
            raise Stalled(f"needs a child process, which does not start: {error.strerror}") from None
        return self._process


def ending(status: int) -> Crashed:
    """Of a process that we did not kill."""
    if status in (_KILLED_ON_WINDOWS if sys.platform == "win32" else [-signal.SIGKILL]):
        return Stalled("is killed, probably for want of memory")
    return Crashed(f"crashes ({f'exit status {status}' if status >= 0 else signal.strsignal(-status)})")


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _send(message: object, stream: IO[bytes]) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def serve() -> None:
    """The child's main program."""
    source, answers, calls = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[Any]()
    for stream in (0, 1):  # What a runtime reads or prints must not get between the messages.
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def listen() -> None:
        """In a thread of its own, so that even a call that hangs ends with the parent."""
        try:
            while True:
                calls.put(pickle.load(source))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        _send(_answer(*calls.get()), answers)


def _answer(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except Exception as error:
        return Raised(str(error) or type(error).__name__)
