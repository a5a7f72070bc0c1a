"""Runs a command, and writes its exit status, seconds and peak memory as JSON.

    python stopwatch.py RESULT.json TIMEOUT COMMAND...

A process of its own, because a child's peak memory starts from that of its parent, which may hold whole models.
"""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def main(result: str, timeout: str, *command: str) -> None:
    start = time.perf_counter()
    child = subprocess.Popen(command, start_new_session=True)
    for cause in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
        signal.signal(cause, lambda *_: os.killpg(child.pid, signal.SIGKILL))
    # An alarm, since waiting with a timeout polls and would round the time up.
    signal.setitimer(signal.ITIMER_REAL, float(timeout))
    status = child.wait()
    signal.setitimer(signal.ITIMER_REAL, 0)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * MAXRSS_UNIT
    Path(result).write_text(json.dumps([status, seconds, peak]))


if __name__ == "__main__":
    main(*sys.argv[1:])
