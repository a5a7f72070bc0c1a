"""The reference runtime in a process of its own, as onnxruntime may crash or hang at sizes that nobody has tested."""

import os
import pickle
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from layoutopt.runtimes import reference_worker
from layoutopt.runtimes.reference import CrashError, ReferenceRuntime, RunError, StallError

_START_SECONDS = 60
_KILLED = -9  # by us, or for want of memory


class ReferenceChild(ReferenceRuntime):
    """Starts when it is needed, and again after it has ended. With `patience`, a run has that many seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.patience: float | None = None
        self.longest_run = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._dropped: list[int] = []
        self._filling: dict[str, str] = {}

    def start(self) -> bool:
        """False where a child cannot be had, as in a frozen program."""
        if not self._process and sys.executable and not getattr(sys, "frozen", False):
            with suppress(OSError, CrashError):
                self._process = subprocess.Popen(
                    [sys.executable, reference_worker.__file__, *(str(Path(entry).absolute()) for entry in sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | self._filling,
                )
                self._exchange(None, _START_SECONDS)
        return self._process is not None

    def close(self) -> None:
        if process := self._process:
            self._process, self.crashes = None, self.crashes + 1
            with suppress(OSError), process:  # closes its pipes, and waits
                process.kill()

    def renew(self) -> None:
        """Go on in a new process, whose unwritten memory holds other bytes where the C library offers that."""
        self.close()
        self._filling = {"MALLOC_PERTURB_": str(171 + self.crashes % 20)}

    def drop(self, number: int) -> None:
        self._dropped.append(number)  # a finaliser may run in the middle of a call

    def call(self, method: str, *arguments: object) -> Any:
        if not self.start():
            raise StallError(RuntimeError("no process could be started for onnxruntime"))
        while self._dropped:
            self._exchange(("drop", self._dropped.pop()), None)
        began = time.monotonic()
        answer = self._exchange((method, *arguments), self.patience if method == "run" else None)
        if isinstance(answer, Exception):
            raise RunError(answer) from answer
        if method == "run":
            self.longest_run = max(self.longest_run, time.monotonic() - began)
        return answer

    def _exchange(self, message: object, seconds: float | None) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        alarm = threading.Timer(seconds or threading.TIMEOUT_MAX, process.kill)
        alarm.daemon = True
        try:
            alarm.start()
            if message:
                pickle.dump(message, process.stdin, pickle.HIGHEST_PROTOCOL)
                process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            is_late = alarm.finished.is_set()
            self.close()
            if is_late or process.returncode == _KILLED:
                raise StallError(RuntimeError("onnxruntime runs out of time or memory")) from None
            raise CrashError(RuntimeError(f"onnxruntime crashes, with status {process.returncode}")) from None
        finally:
            alarm.cancel()
