"""The reports, as people read them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .quantising import show_quantisation
from .terminal import say, sentence, show_notes, table

if TYPE_CHECKING:
    from layoutopt import ChipCheck, Measurement, Reading, Refusal, Report, Verification

_MOST_GROUPS = 8
_COLOURS = {"good": "green", "doubtful": "yellow", "bad": "red"}


def _figures(report: Report) -> None:
    """On an NPU the forms and what stays off it matter more than the Transposes, and so come first."""
    if report.flags_to_fix:
        advice = f"add {report.flags_to_fix}, with the sizes that you use"
        say(f"This NPU takes fixed sizes only, and the model has symbolic ones: {advice}.", style="yellow")
    purpose = f"chosen by {report.measurement.runtime}" if report.measurement else f"for {report.runtime}"
    say(f"Target {report.target}: {purpose}")
    for part in (_forms, _transposes) if report.check_with else (_transposes, _forms):
        part(report)
    show_notes(report.notes)


def _transposes(report: Report) -> None:
    table([("", "before", "after"), *report.figures()], "<>>")
    for remark in report.remarks():
        say(remark)


def _forms(report: Report) -> None:
    if report.forms:
        table([("count", "form", ""), *((form.count, form.name, form.description) for form in report.forms)], "><<")
    if (
        report.check_with
        and not report.measurement
        and not (report.chip and report.chip.after and not report.chip.after.on_cpu)
    ):
        _refused("Expected on the CPU:", report.refused_by_kind())
        if not report.refused and not report.flags_to_fix and not (report.chip and report.chip.after):
            say("The profile expects no node on the CPU.")


def _verdict(verification: Verification) -> None:
    say(sentence(verification.summary()), style=_COLOURS[verification.mood])
    show_notes(verification.notes)


def _chip_figures(chip: ChipCheck) -> None:
    def spelled(title: str, figure: float | None) -> str | None:
        return None if figure is None else f"{figure:.1f}" if "dB" in title else f"{figure:,.0f}"

    if rows := [(title, *(spelled(title, figure) for figure in both)) for title, *both in chip.figures()]:
        table([(chip.runtime, "before", "after"), *rows], "<>>")


def _chip_verdict(chip: ChipCheck) -> None:
    say(sentence(chip.summary()), style=_COLOURS[chip.mood])
    show_notes(chip.remarks())


def show_result(report: Report, model: str, output: str, seconds: float) -> None:
    _figures(report)
    if contest := report.measurement:
        show_measurement(contest)
        say(f"{sentence(contest.summary())}.", style="yellow" if contest.keeps_the_original else "green")
    if report.chip:
        _chip_figures(report.chip)
    if report.verification is not None:
        _verdict(report.verification)
    else:
        say("Not checked, as --no-verify asks.", style="yellow")
    if report.chip:
        _chip_verdict(report.chip)
    if report.quantisation:
        show_quantisation(report.quantisation)
    say(f"Wrote {output} in {seconds:.1f} s.")
    if report.check_with and not contest and not report.chip:
        import layoutopt

        command = " ".join(map(layoutopt.quoted, ["layoutopt", "measure", model, output, "--on", report.check_with]))
        say(f"Nothing was compiled. This compiles both models: {command}", style="cyan")
    if not contest and report.after.net_transposes:
        say("`layoutopt explain` says why the others stay, and what would help.")


def show_explanation(report: Report) -> None:
    _figures(report)
    say()
    if not report.after.net_transposes:
        say(f"No Transpose would remain{', wrappers aside' if report.remaining else ''}.", style="green")
        return
    found = [finding for finding in report.findings() if not finding.first.wrapper]
    rows = [
        (
            n,
            f"about {size:,}" if t.guessed else size,
            list(t.perm),
            (t.tensor, t.reason, t.source and f"from {t.source}"),
        )
        for n, size, t in found
    ]
    table([("count", "bytes", "perm", "tensor"), *rows], ">><<")
    say()
    say(
        "What would help:"
        if report.hints
        else "Neither another target nor the layout of an input or output named above leaves less."
    )
    for hint in report.hints:
        left = f"{hint.transposes} Transpose{'' if hint.transposes == 1 else 's'} ({hint.bytes:,} bytes)"
        say(f"  {hint.change} would leave {left}, {hint.condition}.", style="cyan")


def show_measurement(measurement: Measurement) -> None:
    rows = [
        {
            "model": row.name,
            "cost": None if row.cost is None else measurement.spell(row.cost),
            "ratio": None if row.ratio is None else f"{row.ratio:.2f}",
            "dB": None if row.snr is None else f"{row.snr:.1f}",
            "loads": row.loads,
            "agrees": row.agrees,
            "on CPU": row.on_cpu,
            "partitions": row.partitions,
            "uncosted": row.uncosted or None,
        }
        for row in measurement.tried
    ]
    titles = [title for title in rows[0] if any(row[title] is not None for row in rows)]
    table([titles, *([row[title] for title in titles] for row in rows)], "<".ljust(len(titles), ">"))
    for row in measurement.tried:
        if row.problem:
            say(f"  {row.name} {row.problem}", style="dim")
        if row.fault:
            say(f"  {row.name} goes wrong: {row.fault}", style="red")
    for row in measurement.shown:
        _refused(f"On the CPU in {row.name}:", row.refused_by_kind())
        _dearest(row)
    show_notes(measurement.notes)


def _refused(title: str, groups: list[list[Refusal]]) -> None:
    if groups:
        say(title, style="yellow")
        rows = [(len(g), g[0].op_type, (g[0].reason, f"as in {g[0]}", g[0].advice)) for g in groups[:_MOST_GROUPS]]
        table([("count", "operator", "why, and what to do"), *rows], "><<")
        if rest := groups[_MOST_GROUPS:]:
            say(f"And {sum(map(len, rest))} more; --json has them all.", style="dim")


def _dearest(row: Reading) -> None:
    rows = [
        (
            f"{sum(node.share for node in group):.0%}",
            len(group),
            group[0].op_type,
            group[0].shape and list(group[0].shape),
            "added by the runtime" if group[0].is_added else group[0].source or group[0].name,
        )
        for group in row.equal_nodes()[:_MOST_GROUPS]
    ]
    if rows:
        say(f"Where the cost goes in {row.name}:")
        table([("share", "count", "operator", "shape", "the dearest of them"), *rows], ">><<<")


def show_verification(verification: Verification) -> None:
    if verification.outputs:
        rows = [
            (out.name, "-" if out.shape is None else list(out.shape), out.type, f"{out.max_error:.2g}", out.verdict)
            for out in verification.outputs
        ]
        table([("output", "shape", "type", "largest error", "verdict"), *rows], "<<<><")
    if chip := verification.chip if hasattr(verification, "chip") else None:
        _chip_figures(chip)
    _verdict(verification)
    if chip and chip.summary() in verification.summary():
        show_notes(chip.remarks())
    elif chip:
        _chip_verdict(chip)
