"""What layoutopt asks of a chip's part `compiler`: the files that an app loads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from layoutopt.runtimes.protocol import Offload


class Job(NamedTuple):
    model: Path
    output: Path
    """In a folder that all jobs share. Whatever is left there goes to the user, under the same name."""
    feeds: list[dict[str, Any]]
    calibration: Sequence[dict[str, Any]] = ()
    """Samples for a compiler that `QUANTISES`."""


class Built(NamedTuple):
    offload: Offload
    outputs: list[list[Any]] | None
    """For each of the job's feeds, in the model's order. None if this machine cannot compute them."""


class Build(NamedTuple):
    models: list[Built]
    chip: str
    needs: str
    """The runtime that loads the files, with its version."""
    shares_weights: bool = False


class Compiler(Protocol):
    SUFFIX: str
    QUANTISES: bool

    def build(self, detail: str, jobs: Sequence[Job]) -> Build:
        """Runs in a child process, whose working directory may be littered. `detail` follows the runtime's colon."""

    def loading(self, names: Sequence[str]) -> str:
        """The lines of Python that load these files."""
