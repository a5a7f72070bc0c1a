"""Keeps what a compiler and its emulator found between runs: digests and numbers, and nothing of a model."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import platformdirs

from layoutopt.errors import OutputError
from layoutopt.files import Draft, write_atomically
from layoutopt.interface import ports
from layoutopt.runtimes import reference
from layoutopt.runtimes.protocol import Offload, Runtime
from layoutopt.verification import SampleRun

_LARGEST = 2**63


class Known(NamedTuple):
    cost: float
    offload: Offload
    traffic: float | None
    snr: float | None


class Memory:
    """Of one model on these trials. It only saves time, so a file that cannot be read or written is no error."""

    def __init__(self, runtime: Runtime, draft: Draft, trials: Sequence[SampleRun]) -> None:
        digest = hashlib.sha256(f"{runtime.name} {_version(runtime)} {reference.version()}".encode())
        digest.update(draft.fingerprint())
        for file in sorted(draft.source.data_files):  # The fingerprint leaves out the weights that stay in these.
            with suppress(OSError):
                digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
        for array in ports.arrays_in([[*feeds.values(), *outputs] for feeds, outputs in trials]):
            digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
        folder = Path(os.environ.get("LAYOUTOPT_CACHE") or platformdirs.user_cache_dir("layoutopt"))
        self._path = folder / digest.hexdigest()

    def recall(self) -> Known | None:
        with suppress(OSError, ValueError, TypeError, RecursionError):
            cost, offload, traffic, snr = json.loads(self._path.read_bytes())
            counts = [cost, *offload, 0 if traffic is None else traffic]
            if all(0 <= count < _LARGEST for count in counts) and (snr is None or abs(snr) < _LARGEST):
                return Known(cost, Offload(*offload), traffic, snr)
        return None

    def keep(self, known: Known) -> None:
        with suppress(OSError, OutputError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path, json.dumps(known).encode())


def _version(runtime: Runtime) -> str:
    with suppress(metadata.PackageNotFoundError):
        return runtime.version or (metadata.version(runtime.package) if runtime.package else "")
    return ""
