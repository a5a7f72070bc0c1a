"""The report of one run, as plain data."""

import json
import re
from collections.abc import Hashable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from layoutopt.algebra.orders import PermuteVector
from layoutopt.report.chip import ChipCheck
from layoutopt.report.figures import Figures
from layoutopt.report.measurement import Contest
from layoutopt.report.nodes import Refusal, by_kind
from layoutopt.report.quantisation import Quantisation
from layoutopt.report.reasons import Remaining
from layoutopt.report.summary import Summary, summary_of
from layoutopt.report.wording import remarks_on
from layoutopt.verification import Verification


@dataclass(frozen=True)
class Hint:
    """With `change`, this many Transposes and bytes would remain. Wrappers that a runtime cancels are left out."""

    change: str
    condition: str
    transposes: int
    bytes: int


@dataclass(frozen=True)
class Applied:
    """A form, and how often it was applied."""

    name: str
    count: int
    description: str


class Finding(NamedTuple):
    """Remaining Transposes that have one cause."""

    transposes: int
    bytes: int
    first: Remaining


@dataclass(frozen=True)
class FileBytes:
    """Of a model and its data. For a result that is not saved yet, this is an estimate."""

    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Report:
    """docs/reference.md describes the fields."""

    target: str
    runtime: str
    strategy: str
    optimal: bool
    verified: bool
    before: Figures
    after: Figures
    inputs: dict[str, PermuteVector | None]
    outputs: dict[str, PermuteVector | None]
    sample_shapes: dict[str, tuple[int, ...]]
    remaining: tuple[Remaining, ...]
    hints: tuple[Hint, ...]
    notes: tuple[str, ...]
    verification: Verification | None
    seconds: float
    file_bytes: FileBytes = field(default_factory=FileBytes)
    forms: tuple[Applied, ...] = ()
    measurement: Contest | None = None
    quantisation: Quantisation | None = None
    refused: tuple[Refusal, ...] = ()
    flags_to_fix: str | None = None
    check_with: str | None = None
    chip: ChipCheck | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        plain["remaining"] = [
            {key: value for key, value in entry.items() if value is not None and value is not False}
            for entry in plain["remaining"]
        ]
        return plain

    def summary(self) -> Summary:
        """What was gained, what was checked and what is left, in whole sentences."""
        return summary_of(self)

    def nodes_on_cpu(self) -> int | None:
        """Of the model that was written, if a chip's compiler has said."""
        if self.quantisation:
            return self.quantisation.on_cpu
        reading = (self.chip and self.chip.after) or (self.measurement and self.measurement.shown[-1])
        return reading.on_cpu if reading else None

    def figures(self) -> list[tuple[str, int, int]]:
        """Titles, each with its figure before and after. Wrappers stand apart, be they written or implied."""
        old, new = self.before, self.after
        rows = [("Transposes", old.net_transposes, new.net_transposes), ("bytes moved", old.net_bytes, new.net_bytes)]
        if old.wrapper_transposes or new.wrapper_transposes:
            rows.append(
                (
                    "Transposes that the runtime cancels",
                    old.wrapper_transposes + old.implied_transposes,
                    new.wrapper_transposes,
                )
            )
            rows.append(("bytes in those", old.wrapper_bytes + old.implied_bytes, new.wrapper_bytes))
        return [
            *rows,
            ("nodes", old.nodes, new.nodes),
            ("bytes in the file", self.file_bytes.before, self.file_bytes.after),
        ]

    def expected_on_cpu(self) -> list[list[Refusal]]:
        """By kind. Nothing for a target without a chip, or where its compiler has taken every node."""
        return self.refused_by_kind() if self.check_with and self.nodes_on_cpu() != 0 else []

    def refused_by_kind(self) -> list[list[Refusal]]:
        return by_kind(self.refused)

    def remarks(self) -> list[str]:
        """Sentences that help to read the figures."""
        return list(remarks_on(self))

    def findings(self) -> list[Finding]:
        """The remaining Transposes, the most bytes first. Those of one line of code, or of repeated layers, are one."""
        groups: dict[Hashable, list[Remaining]] = {}
        for entry in self.remaining:
            line = entry.source and entry.source.file and (entry.source.file, entry.source.line, entry.wrapper)
            groups.setdefault(line or _likeness(entry), []).append(entry)
        found = [Finding(len(group), sum(entry.bytes for entry in group), group[0]) for group in groups.values()]
        return sorted(found, key=lambda finding: -finding.bytes)


def _likeness(entry: Remaining) -> Hashable:
    return entry.perm, entry.bytes, re.sub("`[^`]*`", "", entry.reason)
