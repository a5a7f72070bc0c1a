"""A runtime in a process of its own, so that a crash or a hang is only a result."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from layoutopt.errors import UsageError
from layoutopt.runtimes.protocol import Job, RunFailure, Runtime
from layoutopt.runtimes.worker import Loaded

# multiprocessing would either fork a process that has threads, or run the user's main module again. The package is
# entered without its __init__, which would import the whole optimiser and take longer than most measurements.
_PROGRAM = """
import sys, types
package = sys.modules["layoutopt"] = types.ModuleType("layoutopt")
package.__path__, sys.path[:] = sys.argv[1:2], sys.argv[2:]
from layoutopt.runtimes.worker import serve
serve()
"""
_ENVIRONMENT = {"ORT_DISABLE_TELEMETRY": "1", "RUST_BACKTRACE": "0"}
_START_SECONDS = 60


class Child:
    """Starts when it is needed, and again after it has ended. Each call has `time_limit` seconds."""

    def __init__(self, runtime: Runtime, folder: Path, time_limit: float) -> None:
        self.time_limit = time_limit
        self._runtime, self._folder = runtime, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: set[Job] = set()

    def load(self, job: Job) -> Loaded:
        if not self._process:
            self._start()
        loaded: Loaded = self._call("load", job, self.time_limit)
        self._loaded.add(job)
        return loaded

    def cost(self, job: Job) -> float:
        if job not in self._loaded:
            self.load(job)
        cost: float = self._call("cost", job.folder, self.time_limit)
        return cost

    def drop(self, job: Job) -> None:
        if job in self._loaded:
            self._loaded.remove(job)
            with suppress(RunFailure):
                self._call("drop", job.folder, self.time_limit)

    def stop(self) -> None:
        """Ends the process, and all that it has started."""
        if process := self._process:
            _kill(process)
            with suppress(OSError), process:  # closes its pipes
                process.wait()
        self._process, self._loaded = None, set()

    def _start(self) -> None:
        paths = [Path(__file__).parent.parent, *map(Path, sys.path)]
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *(str(path.absolute()) for path in paths)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=self._folder,  # whatever a runtime leaves, here or in TMPDIR, goes with the folder
            env=os.environ | _ENVIRONMENT | {"TMPDIR": str(self._folder)},
            start_new_session=True,
        )
        try:
            self._call("start", self._runtime, _START_SECONDS)
        except RunFailure as failure:
            raise UsageError(f"{self._runtime.name} {failure}") from None

    def _call(self, method: str, argument: object, seconds: float) -> Any:
        process, is_late = self._process, threading.Event()
        assert process and process.stdin and process.stdout

        def give_up() -> None:
            is_late.set()
            _kill(process)

        alarm = threading.Timer(min(seconds, threading.TIMEOUT_MAX), give_up)
        alarm.daemon = True
        try:
            alarm.start()
            process.stdin.write(pickle.dumps((method, argument)))
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            late = f"takes over {seconds:.3g} s; a larger --effort allows more"
            raise RunFailure(late if is_late.is_set() else f"crashes ({_ending(process.returncode)})") from None
        finally:
            alarm.cancel()
        if isinstance(answer, RunFailure):
            raise answer
        return answer


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True, check=False)
        else:
            os.killpg(process.pid, signal.SIGKILL)


def _ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"
