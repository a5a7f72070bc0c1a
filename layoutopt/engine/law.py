"""What a law is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import TypeAlias

from layoutopt.engine.forms import Form
from layoutopt.engine.patterns import Op
from layoutopt.graph.model import Value

Replacement: TypeAlias = Value | Mapping[Value, Value]
"""What equals the root's result or, for several old values, what equals each."""
Build: TypeAlias = Callable[..., Replacement]


class Stage(Enum):
    """A stage runs once those before it find nothing more to do."""

    SIMPLIFY = "clears the view for the others"
    RECOGNISE = "makes one operator of what is spelled out"
    LOWER = "replaces what the target refuses"
    TUNE = "writes the form that runs faster"
    FINISH = "after layouts are chosen, for what is all the same to the solver, or would be in its way"
    LIMIT = "for what the choice of layouts has not brought within the target's limits"
    SPELL = "last, for the spelling of single nodes, which would hide them from the other laws"


@dataclass(frozen=True, eq=False)
class Law:
    form: Form
    """A required form is tried only where the target refuses the root."""
    pattern: Op
    """Its outermost node is the root, which the law must do away with."""
    build: Build
    """Edits nothing. If it raises NotProvenError, the site stays as it is."""
    examples: Sequence[str]
    """Graphs on which it fires. The tests mutate them; docs/architecture.md gives their notation."""
    stage: Stage = Stage.TUNE
    shares: bool = False
    """Whether it may look through a node that stays for its other readers, and so do that node's work again."""
    in_quantised: bool = False
    """Whether it keeps quantised groups whole by itself. Any other is kept away from them, unless it is required."""
    over: Sequence[object] = ()
    """Its alternatives, such as block sizes. `build` gets each as a third argument, and the cost picks one."""

    def with_only(self, alternative: Sequence[object]) -> "Law":
        return replace(self, over=alternative) if alternative else self

    @property
    def is_for_speed(self) -> bool:
        """If so, it is applied only where the target's cost expects a gain."""
        return self.stage in (Stage.TUNE, Stage.FINISH) and not (self.form.is_required or self.form.keeps_in_range)


def law(
    form: Form,
    pattern: Op,
    *examples: str,
    stage: Stage = Stage.TUNE,
    shares: bool = False,
    in_quantised: bool = False,
    over: Sequence[object] = (),
) -> Callable[[Build], Law]:
    return lambda build: Law(form, pattern, build, examples, stage, shares, in_quantised, over)
