"""What a comparison found, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["equal", "close", "rounding", "near-tie", "differs"]
VERDICTS: tuple[Verdict, ...] = ("equal", "close", "rounding", "near-tie", "differs")  # from best to worst


@dataclass(frozen=True)
class OutputResult:
    """One output: its shape in the first trial, and its worst error and verdict over all trials."""

    name: str
    shape: tuple[int, ...] | None
    type: str
    max_error: float
    verdict: Verdict


@dataclass(frozen=True)
class Difference:
    """Where the second model first parts from the first. `layout` is the permute vector of `tensor`, if it has one."""

    reason: str
    tensor: str | None = None
    node: str | None = None
    op_type: str | None = None
    layout: tuple[int, ...] | None = None
    input_shapes: dict[str, tuple[int, ...]] | None = field(default=None, hash=False)
    """Of the inputs with free sizes, if it shows only at a size of 0 or 1, or where equal sizes are apart."""

    def __str__(self) -> str:
        if self.tensor is None:
            return self.reason
        details = [f"{self.op_type} {self.node!r}" if self.node else self.op_type] if self.op_type else []
        if self.layout:
            details.append(f"layout {list(self.layout)}")
        return f"tensor {self.tensor!r}{' (' + ', '.join(details) + ')' if details else ''}: {self.reason}"


@dataclass(frozen=True)
class Coverage:
    """How much of a model that does not run as a whole was checked."""

    nodes_checked: int
    nodes: int
    regions_checked: int
    regions: int
    operators_not_run: tuple[str, ...]


@dataclass(frozen=True)
class Verification:
    """`agree`: no difference was found. `verified`: the whole models ran as well, and the check could have failed.

    Errors are taken over the places where both values are finite, so they are always finite themselves.
    """

    agree: bool
    verified: bool
    max_error: float = 0.0
    trials: int = 0
    outputs: tuple[OutputResult, ...] = ()
    intermediates_compared: int = 0
    first_difference: Difference | None = None
    coverage: Coverage | None = None
    notes: tuple[str, ...] = ()
    edge_trials: int = 0
    """Besides `trials`: those with free sizes of 0 or 1, or with equal sizes apart."""
    only_steps_agree: tuple[str, ...] = ()
    """The outputs that differ widely, though every step agrees when given the same operands."""

    def __bool__(self) -> bool:
        return self.agree

    @property
    def mood(self) -> Literal["good", "doubtful", "bad"]:
        return "bad" if not self.agree else "good" if self.verified and not self.only_steps_agree else "doubtful"

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self), allow_nan=False))
        return plain

    def summary(self) -> str:
        if not self.agree:
            return f"the models differ: {self.first_difference}"
        error = f"largest error {self.max_error:.2g}"
        if self.coverage:
            checked = f"{self.coverage.nodes_checked} of {self.coverage.nodes} nodes"
            not_run = ", ".join(map(repr, self.coverage.operators_not_run))
            return f"checked in part: {checked} agree, {error}; onnxruntime cannot run {not_run}"
        if not self.verified:
            return "inconclusive: no difference found, but an output could not have shown one; try --input-data"
        intermediates = counted(self.intermediates_compared, "intermediate")
        if wide := [output for output in self.outputs if output.name in self.only_steps_agree]:
            worst = max(wide, key=lambda output: output.max_error)
            others = f" and {len(wide) - 1} more differ" if len(wide) > 1 else " differs"
            return (
                f"only the step-by-step check agrees: output {worst.name!r}{others} widely, {error}, but each step "
                f"({intermediates}) agrees when given the same operands, so the model magnifies rounding"
            )
        depth = f" and {intermediates}" if self.intermediates_compared else ""
        edges = f"; also in {counted(self.edge_trials, 'trial')} at edge sizes" if self.edge_trials else ""
        outputs, trials = counted(len(self.outputs), "output"), counted(self.trials, "trial")
        return f"verified: {outputs}{depth} in {trials}, {error}{edges}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
