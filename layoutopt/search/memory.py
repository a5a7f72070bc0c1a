"""Keeps a compiler's estimates between runs: digests and numbers, and nothing of a model."""

import hashlib
import json
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import platformdirs

from layoutopt.errors import OutputError
from layoutopt.files import Draft, write_atomically
from layoutopt.runtimes.protocol import Runtime

Rank = tuple[float, ...]
"""What a model is judged by, the lowest first. The cost comes last."""


class Memory:
    """It only saves time, so a folder that cannot be read or written is no error."""

    def __init__(self, runtime: Runtime) -> None:
        self._folder = Path(os.environ.get("LAYOUTOPT_CACHE") or platformdirs.user_cache_dir("layoutopt"))
        self._runtime = runtime

    def recall(self, draft: Draft) -> Rank | None:
        with suppress(OSError, ValueError, TypeError):
            return tuple(map(float, json.loads(self._path(draft).read_bytes()))) or None
        return None

    def keep(self, draft: Draft, rank: Rank) -> None:
        with suppress(OSError, OutputError):
            self._folder.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(draft), json.dumps(rank).encode())

    def _path(self, draft: Draft) -> Path:
        version = metadata.version(self._runtime.package) if self._runtime.package else ""
        return (
            self._folder / hashlib.sha256(f"{self._runtime.name} {version}".encode() + draft.fingerprint()).hexdigest()
        )
