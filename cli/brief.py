"""What `optimize` prints by default: the gain, the checks, what is left and the next command, on one screen."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, NamedTuple

from .terminal import COLOURS, say, sentence

if TYPE_CHECKING:
    from layoutopt import Report

_LINES, _COLUMNS, _LABEL = 20, 100, 9
_LINES_A_STATEMENT, _MOST_FORMS = 4, 3


class Run(NamedTuple):
    model: str
    output: str
    target: str | None
    seconds: float
    is_verbose: bool
    page: str | None = None
    profile: str | None = None


class _Entry(NamedTuple):
    label: str
    text: str
    style: str = ""

    def lines(self, most: int | None) -> list[str]:
        """A name or a flag is never broken, and neither is the command that is there to be copied."""
        if self.label == "Next" and self.style:
            return [self.text]
        rules = {"break_long_words": False, "break_on_hyphens": False, "max_lines": most, "placeholder": " ..."}
        return textwrap.wrap(self.text, _COLUMNS - _LABEL, **rules)  # type: ignore[arg-type]


def show_brief(report: Report, run: Run) -> None:
    import layoutopt

    gained, checked, left, notes = report.summary()
    parts = {"Gained": gained, "Checked": checked, "Left": left}
    entries = [_Entry(label, text, COLOURS[mood]) for label, part in parts.items() for text, mood in part]
    forms = [
        _Entry("Changed", f"In {form.count:,} place{'s' * (form.count > 1)}: {form.description}.")
        for form in report.forms[:_MOST_FORMS]
    ]
    extras = [*(_Entry("Note", f"{sentence(note)}.", "yellow") for note in notes), *([] if run.is_verbose else forms)]
    written = " and ".join(map(str, filter(None, [run.output, run.page, run.profile])))
    ending = [_Entry("Wrote", f"{written} in {run.seconds:.1f} s."), *_next_step(report, run)]
    most, hidden = None if run.is_verbose else _LINES_A_STATEMENT, 0

    def height() -> int:
        return sum(len(entry.lines(most)) for entry in (*entries, *extras, *ending))

    while most and height() >= _LINES and (extras or most > 1):
        if extras:
            hidden += extras.pop().label == "Note"
        else:
            most -= 1
    if most:
        rest = f"{hidden} more note{'s' * (hidden > 1)} and all figures" if hidden else "all changes and figures"
        page = "the page has them too" if run.page else "--report FILE.html draws them"
        extras.append(_Entry("", f"-v prints {rest}, and {page}.", "dim"))
    label = ""
    for entry in (*entries, *extras, *ending):
        for line in entry._replace(text=layoutopt.printable(entry.text)).lines(most):
            say(f"{entry.label * (entry.label != label):{_LABEL}}{line}", style=entry.style)
            label = entry.label


def _next_step(report: Report, run: Run) -> list[_Entry]:
    import layoutopt

    def advise(purpose: str, *words: str) -> list[_Entry]:
        return [_Entry("Next", purpose), _Entry("Next", " ".join(map(layoutopt.quoted, ["layoutopt", *words])), "cyan")]

    chip, on_cpu, contest = report.check_with, report.nodes_on_cpu(), report.measurement
    if report.flags_to_fix or (report.quantisation and report.quantisation.is_no_faster and not report.chip):
        return []  # the lines above have said what to do
    if any(node.needs_a_split for node in report.refused):
        return advise("This cuts the model into stages that the NPU takes:", "split", run.model, "stages/")
    if contest and on_cpu is not None and contest.unit == "cycles":
        chip = contest.runtime
    if not chip:
        if contest or not report.after.net_transposes:
            return []
        target = ["--target", run.target] if run.target else []
        return advise("This says why each Transpose stays, and what would help:", "explain", run.model, *target)
    if on_cpu is None:
        missing = "Once the compiler is installed, this" if report.chip and report.chip.unchecked else "This"
        return advise(f"{missing} compiles both models:", "measure", run.model, run.output, "--on", chip)
    if (on_cpu and not contest) or (report.chip and report.chip.mood == "bad"):
        return advise("This says what the chip makes of each node:", "measure", run.output, "--on", chip)
    return advise("This writes the files that an app loads:", "compile", run.output, "compiled/", "--on", chip)
