"""The parts of the page that are words and figures."""

from collections.abc import Sequence

from layoutopt.report.gains import Gain, gains
from layoutopt.report.measurement import Measurement, Reading
from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.page.tables import MAX_ROWS, omitted, table
from layoutopt.report.reasons import Remaining
from layoutopt.report.report import Report
from layoutopt.report.wording import spelled_size


def header(title: str, report: Report) -> Markup:
    purpose = f"chosen by {report.measurement.runtime}" if report.measurement else f"for {report.runtime}"
    return tag("header", tag("h1", title), tag("p", "Target ", tag("code", report.target), f", {purpose}."))


def figures(report: Report) -> Markup:
    return tag("div", *(_card(*row) for row in report.figures()), class_="cards")


def _card(title: str, before: int, after: int) -> Markup:
    bars = (
        tag("div", class_=f"bar {side}", style=f"width:{100 * number / max(before, after, 1):.1f}%")
        for side, number in (("before", before), ("after", after))
    )
    return tag("div", tag("h3", title.capitalize()), tag("p", f"{before:,} → ", tag("b", f"{after:,}")), *bars)


def verdict(report: Report) -> Markup:
    verification = report.verification
    if verification is None:
        return tag("p", "Not checked: the result was not run against the original.", class_="verdict doubtful")
    summary = verification.summary()
    return tag("p", prose(summary[:1].upper() + summary[1:]), class_=f"verdict {verification.mood}")


def notes(report: Report) -> Markup:
    checks = (part.notes for part in (report, report.verification, report.measurement) if part is not None)
    found = [*report.remarks(), *(f"Note: {note}" for notes in checks for note in notes)]
    if report.check_with and not report.measurement:
        groups = report.refused_by_kind()
        found += [f"Expected on the CPU: {len(group)} like {group[0]}, as {group[0].reason}." for group in groups]
    items = (tag("li", prose(note)) for note in found[:MAX_ROWS])
    return joined(tag("ul", *items), omitted(len(found), "note"))


def forms(report: Report) -> Markup:
    rows = [(f"{form.count:,}", _form(form.name, report)) for form in report.forms]
    listed = table("forms", ("places", "what was written"), rows, figures=1)
    return lines(tag("h2", "What was changed"), listed) if rows else joined()


def _form(name: str, report: Report) -> Markup:
    description = next((form.description for form in report.forms if form.name == name), "")
    return joined(prose(description[:1].upper() + description[1:]), " ", tag("em", name))


def gains_by_form(report: Report, measurement: Measurement) -> Markup:
    original, result = measurement.shown[0], measurement.shown[-1]
    if original is result or not (found := gains(original, result)):
        return joined()
    rows = [(gain.before, gain.after, _cause(gain, report)) for gain in found]
    rows.append((original.cost or 0, result.cost or 0, tag("b", "The whole model")))
    cells = [(*map(measurement.spell, (old, new, old - new)), what) for old, new, what in rows]
    return lines(
        tag("h2", "Which change gained what"),
        table("gains", ("before", "after", "saved", "at the nodes that were written as"), cells, figures=3),
        tag("p", "Where several changes met at one node, each gets an equal part of its cost.", class_="small"),
    )


def _cause(gain: Gain, report: Report) -> Markup:
    if gain.form is None:
        return joined("All else: the other nodes, their new layouts, and what the runtime adds")
    remark = tag("div", "Before, this ran on the CPU, which is not counted.", class_="small") if gain.was_on_cpu else ""
    return joined(_form(gain.form, report), remark)


def refusals(row: Reading) -> Markup:
    rows = [
        (f"{len(group):,}", prose(str(group[0])), prose(group[0].reason), prose(group[0].advice))
        for group in row.refused_by_kind()
    ]
    listed = table("refused", ("nodes", "such as", "why", "what to do"), rows, figures=1)
    return lines(tag("h2", f"On the CPU in {row.name}"), listed) if rows else joined()


def reasons(report: Report) -> Markup:
    headings = ("count", "moves", "perm", "why")
    real, cancelled = (
        [_reason(*row) for row in report.findings() if row.first.wrapper is kind] for kind in (False, True)
    )
    return lines(
        tag("h2", "Why Transposes remain"),
        table("reasons", headings, real, figures=3) if real else tag("p", "No Transpose remains."),
        tag("h2", "Transposes that the runtime cancels") if cancelled else "",
        table("reasons", headings, cancelled, figures=3) if cancelled else "",
    )


def _reason(count: int, size: int, entry: Remaining) -> Sequence[str]:
    line = tag("div", f"from {entry.source}", class_="small") if entry.source else ""
    figure = f"{'about ' if entry.guessed else ''}{spelled_size(size)}"
    return f"{count:,}", figure, str([*entry.perm]), joined(prose(entry.reason), line)


def hints(report: Report) -> Markup:
    rows = [(f"{h.transposes:,}", spelled_size(h.bytes), tag("code", h.change), h.condition) for h in report.hints]
    listed = table("hints", ("Transposes left", "which move", "with", "when"), rows)
    return lines(tag("h2", "What would help"), listed) if rows else joined()
