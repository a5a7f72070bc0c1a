"""What layoutopt asks of a runtime: to load a model, to run it, and to say what a run costs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol


class RunFailure(Exception):
    """A runtime gave no answer for a model. The message follows the model's name, as in "does not load: ..."."""


@dataclass(frozen=True, eq=False)
class Job:
    """A model to run. The runtime may keep files in `folder`."""

    model: Path
    folder: Path
    feeds: dict[str, Any]
    outputs: list[str]


class Placement(NamedTuple):
    """How much of a model an accelerator took."""

    on_cpu: int
    partitions: int
    uncosted: int = 0
    """Operators for which a compiler has no estimate."""


class Session(Protocol):
    @property
    def placement(self) -> Placement | None: ...

    def run(self) -> list[Any] | None:
        """The job's outputs, or None if the runtime shows no values."""

    def cost(self) -> float:
        """Of one run, in the runtime's unit."""


@dataclass(frozen=True)
class Runtime:
    name: str
    unit: str
    method: Literal["time", "estimate", "command"]
    """A time is noisy and comes with values. An estimate is the same each time. A command may be either."""
    targets: tuple[str, ...]
    """The built-in ones that are worth a try, the likeliest first."""
    load: Callable[[Job], Session]
    start: Callable[[], object] | None = None
    """Called once in each child. What it raises is no model's fault."""
    may_use_halves: bool = False
    """Whether it may compute a float32 model in fewer bits, as accelerators do."""
