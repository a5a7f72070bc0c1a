"""What is counted in a run."""

from collections import Counter
from dataclasses import dataclass, field

import onnx

from layoutopt.report.nodes import Refusal
from layoutopt.report.origins import users_name_of
from layoutopt.report.reasons import Remaining, Suspect


@dataclass(frozen=True)
class Figures:
    transposes: int
    bytes: int
    """What the Transposes write in one run, at the sample sizes."""
    nodes: int
    wrapper_transposes: int = 0
    """Those among them that stand around an inlined channels-last operator, for the runtime to cancel."""
    wrapper_bytes: int = 0
    implied_transposes: int = 0
    """The wrappers that the model lacks, and that a channels-last runtime would add by itself."""
    implied_bytes: int = 0
    guessed_transposes: int = 0
    """Those whose size could not be inferred, so that their share of `bytes` is a guess."""
    net_transposes: int = field(init=False)
    """Those that really remain: all but the wrappers."""
    net_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "net_transposes", self.transposes - self.wrapper_transposes)
        object.__setattr__(self, "net_bytes", self.bytes - self.wrapper_bytes)


@dataclass(frozen=True)
class Site:
    """A place where a rewrite was applied, or could have been."""

    form: str
    key: str
    """What a target's `sites` switch it by. Equal layers have one key."""
    origins: tuple[onnx.NodeProto, ...] = field(repr=False)
    """The nodes of the user's model that it covers."""
    is_applied: bool
    is_for_speed: bool
    """Whether it may gain on one shape and lose on another, unlike what only tidies."""

    @property
    def where(self) -> str:
        """In the user's names."""
        return f" at `{users_name_of(self.origins[0])}`" if self.origins else ""


@dataclass
class Tally:
    """What the passes find out for the report."""

    before: Figures = Figures(0, 0, 0)
    after: Figures = Figures(0, 0, 0)
    implied: tuple[int, int] = (0, 0)
    """The count and bytes of the wrappers that the original lacks, and that a channels-last runtime would add to it."""
    optimal: bool = True
    remaining: list[Remaining] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    """Inputs, outputs and unknown operators that a remaining Transpose is due to."""
    refused: list[Refusal] = field(default_factory=list)
    """The nodes of the result that the target does not take."""
    notes: list[str] = field(default_factory=list)
    forms: Counter[str] = field(default_factory=Counter)
    """How often each form was applied."""
    sites: dict[tuple[str, int], Site] = field(default_factory=dict)
    """Each once. Those of a form that is switched off are among them only with `Options.survey`."""
    offered: set[str] = field(default_factory=set)
    """The forms that are worth switching: those applied and, with `Options.survey`, others that might apply."""

    def note(self, text: str) -> None:
        self.notes += [] if text in self.notes else [text]
