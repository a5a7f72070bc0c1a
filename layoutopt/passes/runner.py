"""The work in hand, what a pass promises about it, and the runner that keeps those promises."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import NamedTuple, TypeAlias

from layoutopt.choice.legality import limits_for
from layoutopt.choice.plan import Plan, Strategy
from layoutopt.engine import Stage
from layoutopt.engine.forms import Limits
from layoutopt.engine.law import Build
from layoutopt.graph.index import Index
from layoutopt.graph.lifting import Lifting
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.tidying import make_names_unique
from layoutopt.interface import Interface
from layoutopt.passes.verdicts import Verdicts
from layoutopt.report.figures import Tally
from layoutopt.rules.registry import RULES, Rules
from layoutopt.shapes import infer
from layoutopt.targets.target import Target

Marks: TypeAlias = frozenset[tuple[Build, str]]
"""Laws, each with the operator of its root."""
Outline: TypeAlias = dict[str, tuple[str, tuple[int, ...], tuple[int, ...]]]
"""By a tensor's name: the operator that makes it, that one's `perm`, and its sample shape."""


@dataclass(frozen=True)
class Options:
    target: Target
    strategy: Strategy = "optimal"
    interface: Interface = field(default_factory=Interface)
    rules: Rules = field(default_factory=lambda: dict(RULES))
    survey: bool = False
    """Whether to look for the forms that are switched off too, for `Outcome.offered`."""


class Fact(Flag):
    NOTHING = 0
    SHAPES = auto()
    UNIQUE_NAMES = auto()
    ALL = SHAPES | UNIQUE_NAMES


@dataclass
class Work:
    graph: Graph
    options: Options
    known: Fact = Fact.NOTHING
    changes: int = 0
    """How often a pass has changed the graph."""
    tally: Tally = field(default_factory=Tally)
    forbidden_before: Counter[str] = field(default_factory=Counter)
    plan: Plan | None = None
    """The latest choice of layouts. In the end it gains nothing, and supplies the reasons."""
    planned_at: int = -1
    """The number of changes by then."""
    rounds: int = 0
    expected: set[float] = field(default_factory=set)
    """The chip's cost after each choice of layouts. One that comes again was undone, as the runtime would undo it."""
    marks: dict[Node, Marks] = field(default_factory=dict)
    """The laws that a node is due to."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    asleep: dict[Stage, set[Node]] = field(default_factory=dict)
    """The nodes at which a stage has found nothing to do, since the last change near them."""
    existing_calls: tuple[Lifting, int] | None = None
    """The wrappers that the model came with, and the number of changes when they were read."""
    wrappers: dict[str, Node] = field(default_factory=dict)
    """The operator that each of the result's wrappers stands around, by the name of the wrapper's result."""
    outline: Outline = field(default_factory=dict)
    """Of the model as it came, if the target has wrappers of its own."""
    _index: Index | None = None
    _limits: Limits | None = None

    @property
    def index(self) -> Index:
        self._index = self._index or Index(self.graph)
        return self._index

    @property
    def limits(self) -> Limits:
        self._limits = self._limits or limits_for(self.graph, self.options.target)
        return self._limits

    def establish(self, facts: Fact) -> None:
        if Fact.UNIQUE_NAMES in facts & ~self.known:
            make_names_unique(self.graph)
        if Fact.SHAPES in facts & ~self.known:
            infer(self.graph, self.options.rules)
            self.asleep.clear()
        self.known |= facts

    def spoil(self, facts: Fact) -> None:
        self.known &= ~facts
        self._index = self._limits = None


class Pass(NamedTuple):
    run: Callable[[Work], bool | None]
    """True if it changed the graph."""
    needs: Fact = Fact.SHAPES
    spoils: Fact = Fact.ALL
    """What no longer holds after a change."""

    def __call__(self, work: Work) -> bool:
        work.establish(self.needs)
        if changed := bool(self.run(work)):
            work.spoil(self.spoils)
            work.changes += 1
        return changed


def until_stable(*passes: Pass) -> Pass:
    """Starts over after each change. So none of them finds anything to do in the end, nor in a second run."""
    return Pass(lambda work: _settle(work, passes), needs=Fact.NOTHING)


def _settle(work: Work, passes: Sequence[Pass]) -> None:
    while any(step(work) for step in passes):
        continue
