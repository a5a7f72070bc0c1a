"""The report of one run, as plain data."""

import json
import re
from dataclasses import asdict, dataclass
from typing import Any

from layoutopt.algebra.orders import PermuteVector
from layoutopt.report.figures import Figures
from layoutopt.report.reasons import Remaining
from layoutopt.verification import Verification


@dataclass(frozen=True)
class Hint:
    """With `change`, this many Transposes and bytes would remain. Wrappers that a runtime cancels are left out."""

    change: str
    condition: str
    transposes: int
    bytes: int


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

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self)))
        return plain

    def rows(self) -> list[tuple[int, Remaining]]:
        """The remaining Transposes with repeated layers folded: how many, and the first. The most bytes come first."""
        groups: dict[tuple[PermuteVector, int, str], list[Remaining]] = {}
        for entry in self.remaining:
            groups.setdefault((entry.perm, entry.bytes, re.sub("`[^`]*`", "", entry.reason)), []).append(entry)
        return sorted(((len(group), group[0]) for group in groups.values()), key=lambda row: -row[0] * row[1].bytes)
