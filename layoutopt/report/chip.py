"""What a chip's compiler and emulator made of two models, as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from layoutopt.report.faults import FAIR_DB, Repair, is_less_accurate, tried_on
from layoutopt.report.measurement import Reading
from layoutopt.report.wording import some_of
from layoutopt.verification import Verification

Mood = Literal["good", "doubtful", "bad"]


@dataclass(frozen=True)
class ChipCheck:
    """docs/checking.md describes the fields."""

    runtime: str
    unit: str = "cycles"
    before: Reading | None = None
    after: Reading | None = None
    samples: int = 0
    unchecked: str | None = None
    flaw: str | None = None
    taken_back: tuple[str, ...] = ()
    keeps_the_original: bool = False
    is_dearer: bool = False
    repair: Repair | None = None
    notes: tuple[str, ...] = ()

    @property
    def mood(self) -> Mood:
        if not (self.before and self.after):
            return "doubtful"
        snr = self.after.snr
        is_poor = snr is not None and snr < FAIR_DB
        if not self.after.loads or is_less_accurate(snr, self.before.snr) or (is_poor and self.samples):
            return "bad"
        return "doubtful" if is_poor or snr is None or not self.after.cost else "good"

    def figures(self) -> list[tuple[str, float | None, float | None]]:
        """Titles, each with its figure before and after. A row that has neither is left out."""
        if not (self.before and self.after):
            return []
        fields = {
            f"estimated {self.unit}": "cost",
            "bytes of traffic": "traffic",
            "nodes on the CPU": "on_cpu",
            "signal to noise in dB": "snr",
        }
        rows = [(title, getattr(self.before, name), getattr(self.after, name)) for title, name in fields.items()]
        return [row for row in rows if row[1:] != (None, None)]

    def summary(self) -> str:
        if not (after := self.after):
            return f"not checked on {self.runtime}: {self.unchecked}"
        if not after.loads:
            return f"on {self.runtime}, {after.name} {after.problem}"
        if after.cost is None and after.partitions == 0:
            return f"all of {after.name} runs on the CPU, and nothing on {self.runtime}"
        if after.snr is None:
            return f"compiled for {self.runtime}; its values there could not be checked"
        where = f"in the emulator of {self.runtime}, on {tried_on(self.samples)}"
        verdict = {"good": "right", "doubtful": "inaccurate", "bad": "wrong"}[self.mood]
        old = f" (the original has {self.before.snr:.1f})" if self.before and self.before.snr is not None else ""
        figure = f"{after.snr:.1f} dB of signal to noise{old}, where we ask for {FAIR_DB}"
        return f"{verdict} {where}: {figure}" + (f"; {after.fault}" if after.fault else "")

    def remarks(self) -> list[str]:
        """What was done to get there, and what helps to read the figures."""
        return [*self._remarks(), *self.notes]

    def _remarks(self) -> Iterator[str]:
        if not (self.before and self.after):
            return
        if not self.before.loads:
            yield f"{self.before.name} does not compile; `layoutopt measure` on it names the node at fault"
        if self.keeps_the_original and self.flaw:
            yield f"the original is kept, as the optimised model {self.flaw}"
        if self.taken_back:
            yield f"took back {some_of(self.taken_back)}, with which the model {self.flaw}"
        if self.repair:
            yield f"repaired: {self.repair}"
        elif self.is_dearer:
            yield "the result costs more than the original, which the chip may get wrong, or the profile forbids"
        if self.before.cost and self.after.cost and self.after.ratio is None:
            yield f"the {self.unit} do not compare, as they leave out nodes on the CPU and operators that have no cost"
        if self.after.snr is not None and not self.samples:
            yield "random inputs say little about overflow; pass real ones with --input-data"


@dataclass(frozen=True)
class ChipVerification(Verification):
    """A comparison on the CPU, and then on a chip."""

    chip: ChipCheck | None = None
