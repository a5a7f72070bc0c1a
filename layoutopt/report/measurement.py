"""What a runtime made of some models, as plain data."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from layoutopt.report.faults import Fault
from layoutopt.report.nodes import NodeCost, Place, Refusal, by_kind, grouped

ORIGINAL = "the original"


@dataclass(frozen=True)
class Reading:
    """One model. What could not be told is None."""

    name: str
    cost: float | None
    ratio: float | None
    """Its cost over the first model's, if the two can be compared."""
    loads: bool
    agrees: bool | None
    """Whether its values are onnxruntime's."""
    on_cpu: int | None
    partitions: int | None
    uncosted: int | None
    problem: str | None
    """Why it has no cost, or is out of the contest."""
    nodes: tuple[NodeCost, ...] | None = None
    """Those that cost most above their floor first."""
    refused: tuple[Refusal, ...] | None = None
    fails_at: Place | None = None
    snr: float | None = None
    """Of its weakest output, in dB, if it was quantised or emulated."""
    traffic: float | None = None
    """The bytes that one run moves to and from memory."""
    fault: Fault | None = None

    def equal_nodes(self) -> list[list[NodeCost]]:
        """Those of one operator and shape, the group with the most to gain first."""
        groups = grouped(self.nodes or (), lambda node: (node.op_type, node.shape, node.is_added))
        return sorted(groups, key=lambda group: -sum(node.excess for node in group))

    def refused_by_kind(self) -> list[list[Refusal]]:
        return by_kind(self.refused or ())


@dataclass(frozen=True)
class Measurement:
    """docs/measuring.md describes the fields."""

    runtime: str
    unit: str
    tried: tuple[Reading, ...]
    input_shapes: dict[str, tuple[int, ...]]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        return plain

    @property
    def shown(self) -> tuple[Reading, ...]:
        """The models whose nodes are worth a look."""
        return self.tried

    def spell(self, cost: float) -> str:
        return f"{cost:,.0f} {self.unit}" if abs(cost) >= 1000 or self.unit == "cycles" else f"{cost:.4g} {self.unit}"


@dataclass(frozen=True)
class Contest(Measurement):
    """A measurement that chose the result. The original is the first of `tried`."""

    before: float | None
    after: float | None
    winner: str

    @property
    def keeps_the_original(self) -> bool:
        return self.winner == ORIGINAL

    @property
    def shown(self) -> tuple[Reading, ...]:
        return tuple(row for row in self.tried if row.name in (ORIGINAL, self.winner))

    def summary(self) -> str:
        original = self.tried[0]
        if self.keeps_the_original and original.agrees is False:
            return (
                f"the original is kept: {self.runtime} itself miscomputes it, giving other values than onnxruntime, "
                "and no result that was tried mends that"
            )
        if self.keeps_the_original and original.problem:
            return f"no result is fit for {self.runtime}, so the original is kept, although it {original.problem}"
        if self.keeps_the_original or self.after is None:
            return f"no result clearly beats the original in {self.runtime}, so the original is kept"
        if original.problem or self.before is None:
            after = self.spell(self.after)
            return f"the result works in {self.runtime}, at {after}, whereas the original {original.problem}"
        winner = next(row for row in self.tried if row.name == self.winner)
        share = f", {winner.ratio:.2f} of the original's cost" if winner.ratio and winner.ratio > 0 else ""
        if winner.ratio is None and winner.on_cpu != original.on_cpu:
            share = f", which do not compare, as nodes on the CPU go from {original.on_cpu} to {winner.on_cpu}"
        how = "estimated by" if self.unit == "cycles" else "measured in"
        return f"{how} {self.runtime}: {self.spell(self.before)} before and {self.spell(self.after)} after{share}"
