"""The reports, as people read them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .terminal import say, table

if TYPE_CHECKING:
    from layoutopt import Measurement, Report, Verification


def _figures(report: Report) -> None:
    purpose = f"chosen by {report.measurement.runtime}" if report.measurement else f"for {report.runtime}"
    say(f"Target {report.target}: {purpose}")
    table([("", "before", "after"), *report.figures()], "<>>")
    for remark in report.remarks():
        say(remark)
    if report.forms:
        table([("count", "form", ""), *((form.count, form.name, form.description) for form in report.forms)], "><<")
    _notes(report.notes)


def _notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", fg="yellow")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _hints(report: Report, label: str, most: int | None = None) -> None:
    for hint in report.hints[:most]:
        left = f"{hint.transposes} Transpose{'' if hint.transposes == 1 else 's'} ({hint.bytes:,} bytes)"
        say(f"{label}{hint.change} would leave {left}, {hint.condition}.", fg="cyan")


def _verdict(verification: Verification) -> None:
    colour = {"good": "green", "doubtful": "yellow", "bad": "red"}[verification.mood]
    say(_sentence(verification.summary()), fg=colour)
    _notes(verification.notes)


def show_result(report: Report, output: str, seconds: float) -> None:
    _figures(report)
    if contest := report.measurement:
        show_measurement(contest)
        say(f"{_sentence(contest.summary())}.", fg="yellow" if contest.keeps_the_original else "green")
    if report.verification is not None:
        _verdict(report.verification)
    else:
        say("Not checked, as --no-verify asks.", fg="yellow")
    say(f"Wrote {output} in {seconds:.1f} s.")
    _hints(report, "Hint: ", most=1)
    if not report.hints and not contest and report.after.net_transposes:
        say("`layoutopt explain` says why the others stay, and what would help.")


def show_explanation(report: Report) -> None:
    _figures(report)
    say()
    if not report.after.net_transposes:
        say(f"No Transpose would remain{', wrappers aside' if report.remaining else ''}.", fg="green")
        return
    found = [finding for finding in report.findings() if not finding.first.wrapper]
    rows = [
        (n, f"about {size:,}" if first.guessed else size, list(first.perm), first.tensor) for n, size, first in found
    ]
    details = [[first.reason, f"from {first.source}" if first.source else None] for _, _, first in found]
    table([("count", "bytes", "perm", "tensor"), *rows], ">><<", details)
    say()
    say(
        "What would help:"
        if report.hints
        else "Neither another target nor the layout of an input or output named above leaves less."
    )
    _hints(report, "  ")


def show_measurement(measurement: Measurement) -> None:
    answers = {True: "yes", False: "no", None: "-"}
    columns: dict[str, list[object]] = {
        "model": [row.name for row in measurement.tried],
        "cost": ["-" if row.cost is None else measurement.spell(row.cost) for row in measurement.tried],
        "ratio": ["-" if row.ratio is None else f"{row.ratio:.2f}" for row in measurement.tried],
        "loads": [answers[row.loads] for row in measurement.tried],
        "agrees": [answers[row.agrees] for row in measurement.tried],
    }
    if any(row.partitions is not None for row in measurement.tried):
        columns["on CPU"] = ["-" if row.on_cpu is None else row.on_cpu for row in measurement.tried]
        columns["partitions"] = ["-" if row.partitions is None else row.partitions for row in measurement.tried]
    problems = [[row.problem] for row in measurement.tried]
    table([[*columns], *zip(*columns.values(), strict=True)], "<".ljust(len(columns), ">"), details=problems, indent=2)
    _notes(measurement.notes)


def show_verification(verification: Verification) -> None:
    if verification.outputs:
        rows = [
            (out.name, "-" if out.shape is None else list(out.shape), out.type, f"{out.max_error:.2g}", out.verdict)
            for out in verification.outputs
        ]
        table([("output", "shape", "type", "largest error", "verdict"), *rows], "<<<><")
    _verdict(verification)
