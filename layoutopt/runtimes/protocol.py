"""What layoutopt asks of a runtime: to load a model, to run it, and to say what a run costs."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

_BURST_SECONDS = 0.003
# CPU time leaves out what other programs take. Windows counts it in steps of 16 ms.
_CPU_CLOCK = time.perf_counter if os.name == "nt" else time.process_time


class RunFailure(Exception):
    """A runtime gave no answer for a model. The message follows the model's name, as in "does not load: ..."."""


@dataclass(frozen=True, eq=False)
class Workload:
    """A model to run. The runtime may keep files in `folder`."""

    model: Path
    folder: Path
    feeds: dict[str, Any]
    outputs: list[str]
    is_profiled: bool = False
    needs_cost: bool = True
    """If not, only values are asked for, and the runtime may spare itself the rest."""


class Kernel(NamedTuple):
    """As the runtime calls it."""

    name: str
    op_type: str


class Reason(NamedTuple):
    """Why a node stays on the CPU, and what the user can do."""

    reason: str
    advice: str


class Profile(NamedTuple):
    """What the runtime does not tell is None."""

    costs: dict[Kernel, float] | None = None
    """In any one unit."""
    refused: dict[Kernel, Reason] | None = None


class Offload(NamedTuple):
    """How much of a model an accelerator took."""

    on_cpu: int
    partitions: int
    uncosted: int = 0
    """Operators for which a compiler has no estimate."""


class Session(NamedTuple):
    cost: Callable[[], float]
    """Of one run, in the runtime's unit."""
    outputs: list[Any] | None = None
    """For the workload's feeds, if loading had to run the model anyway."""
    offload: Offload | None = None
    profile: Profile = Profile()
    compute: Callable[[dict[str, Any]], list[Any]] | None = None
    """The outputs for any feeds, in the model's order and in the chip's arithmetic. See `Runtime.floats`."""
    traffic: float | None = None
    """The bytes that one run moves to and from memory, if the compiler tells."""


class Floats(NamedTuple):
    """The numbers in which a chip computes a float32 model. The defaults are those of float16."""

    largest: float = 65504
    smallest: float = 2**-24
    """Above zero, and the step between the smallest numbers."""
    bits: int = 11


def timed(run: Callable[[], list[Any]], offload: Offload | None = None) -> Session:
    """A session whose cost is its time in milliseconds. The run that gives the outputs also warms it up."""
    clock = time.perf_counter if offload else _CPU_CLOCK  # waiting for an accelerator takes no CPU time

    def cost() -> float:
        end, times = time.perf_counter() + _BURST_SECONDS, list[float]()
        while not times or time.perf_counter() < end:  # The first short run after a pause mostly measures the pause.
            start = clock()
            run()
            times.append(clock() - start)
        return 1000 * min(times)

    try:
        return Session(cost, run(), offload)
    except Exception as error:  # each runtime has exceptions of its own
        raise RunFailure(f"does not run: {error}") from None


@dataclass(frozen=True)
class Runtime:
    name: str
    load: Callable[[Workload], Session]
    start: Callable[[], object] = object
    """Called once in each child. What it raises is no model's fault."""
    package: str | None = None
    """The module that the extra of the runtime's name installs."""
    version: str = ""
    """Of its compiler, if `package` does not tell. What is remembered holds for one version only."""
    unit: str = "ms"
    method: Literal["time", "estimate", "command"] = "time"
    """A time is noisy and comes with values. An estimate is the same each time. A command may be either."""
    targets: tuple[str, ...] = ("onnx", "nchw")
    """The built-in ones that are worth a try."""
    floats: Floats | None = None
    """Of the chip that it emulates. Exactly such a runtime's sessions have `compute`."""
    may_use_halves: bool = False
    """Whether it may compute a float32 model in fewer bits, as accelerators do."""
    has_profile: bool = False
    """Whether it tells the cost of single nodes."""
    floor: Callable[[Any], float] | None = None
    """The least that a node of a graph can cost, however it is spelled."""
    needs_fixed_sizes: bool = False
    notes: tuple[str, ...] = ()
