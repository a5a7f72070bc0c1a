"""The reports in full, as people read them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .quantising import show_quantisation
from .terminal import COLOURS, say, sentence, show_notes, table

if TYPE_CHECKING:
    from layoutopt import ChipCheck, Measurement, Reading, Refusal, Report, Verification

_MOST_GROUPS = 8


def _figures(report: Report) -> None:
    purpose = f"chosen by {report.measurement.runtime}" if report.measurement else f"for {report.runtime}"
    say(f"Target {report.target}: {purpose}")
    table([("", "before", "after"), *report.figures()], "<>>")
    for remark in report.remarks():
        say(remark)
    if report.forms:
        rows = ((form.count, form.description, form.name) for form in report.forms)
        table([("places", "what was written", "its name in a profile"), *rows], "><<")
    if not report.measurement:
        _refused("Expected on the CPU:", report.expected_on_cpu())


def _verdict(verification: Verification) -> None:
    say(sentence(verification.summary()), style=COLOURS[verification.mood])
    show_notes(verification.notes)


def _chip_figures(chip: ChipCheck) -> None:
    def spelled(title: str, figure: float | None) -> str | None:
        return None if figure is None else f"{figure:.1f}" if "dB" in title else f"{figure:,.0f}"

    if rows := [(title, *(spelled(title, figure) for figure in both)) for title, *both in chip.figures()]:
        table([(chip.runtime, "before", "after"), *rows], "<>>")


def _chip_verdict(chip: ChipCheck) -> None:
    say(sentence(chip.summary()), style=COLOURS[chip.mood])
    show_notes(chip.remarks())


def show_details(report: Report) -> None:
    """What `-v` adds to the summary."""
    _figures(report)
    if report.measurement:
        show_measurement(report.measurement)
    if report.chip:
        _chip_figures(report.chip)
    if report.quantisation:
        show_quantisation(report.quantisation)
    say()


def show_explanation(report: Report) -> None:
    summary = report.summary()
    for text, mood in (*summary.gained, *(summary.left if report.flags_to_fix else ())):
        say(text, style=COLOURS[mood])
    _figures(report)
    show_notes(report.notes)
    say()
    if not report.after.net_transposes:
        say(
            f"No Transpose would remain{', but for those that the runtime cancels' if report.remaining else ''}.",
            style="green",
        )
        return
    found = [finding for finding in report.findings() if not finding.first.wrapper]
    rows = [
        (n, f"about {size:,}" if t.guessed else size, list(t.perm), (t.reason, t.source and f"from {t.source}"))
        for n, size, t in found
    ]
    table([("count", "bytes", "perm", "why"), *rows], ">><<")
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
            "bytes of traffic": row.traffic and round(row.traffic),
            "nodes without a cost": row.uncosted or None,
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
    rows: list[tuple[object, ...]] = [
        (
            f"{sum(node.share for node in group):.0%}",
            f"{sum(node.excess for node in group) / row.cost:.0%}" if row.cost else None,
            len(group),
            group[0].op_type,
            group[0].shape and list(group[0].shape),
            "added by the runtime" if group[0].is_added else group[0].source or group[0].name,
        )
        for group in row.equal_nodes()[:_MOST_GROUPS]
    ]
    if rows:
        say(f"Where the cost goes in {row.name}:")
        rows.insert(0, ("share", "above its floor", "count", "operator", "shape", "the dearest of them"))
        if any(node.floor for node in row.nodes or ()):
            table(rows, ">>><<<")
            say("A node's floor is the least that it could cost, by its products and the data it touches.", style="dim")
        else:
            table([(share, *rest) for share, _, *rest in rows], ">><<<")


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
