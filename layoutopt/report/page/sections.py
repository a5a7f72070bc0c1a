"""The parts of the page that are words and figures."""

from collections.abc import Sequence

from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.reasons import Remaining
from layoutopt.report.report import Report
from layoutopt.verification.results import counted

MAX_ROWS = 200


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
    return tag("p", summary[:1].upper() + summary[1:], class_=f"verdict {verification.mood}")


def notes(report: Report) -> Markup:
    checks = (part.notes for part in (report, report.verification, report.measurement) if part is not None)
    found = [*report.remarks(), *(f"Note: {note}" for notes in checks for note in notes)]
    if report.check_with and not report.measurement:
        groups = report.refused_by_kind()
        found += [f"Expected on the CPU: {len(group)} like {group[0]}, as {group[0].reason}." for group in groups]
    items = (tag("li", prose(note)) for note in found[:MAX_ROWS])
    return joined(tag("ul", *items), _omitted(len(found), "note"))


def forms(report: Report) -> Markup:
    rows = [(f"{form.count:,}", tag("code", form.name), form.description) for form in report.forms]
    return lines(tag("h2", "Forms applied"), table("forms", ("count", "form", "what"), rows)) if rows else joined()


def reasons(report: Report) -> Markup:
    headings = ("count", "bytes", "tensor", "perm", "reason")
    real, wrappers = (
        [_reason(*row) for row in report.findings() if row.first.wrapper is kind] for kind in (False, True)
    )
    return lines(
        tag("h2", "Why Transposes remain"),
        table("reasons", headings, real) if real else tag("p", "No Transpose remains."),
        lines(tag("h2", "Wrappers"), table("reasons", headings, wrappers)) if wrappers else "",
    )


def _reason(count: int, size: int, entry: Remaining) -> Sequence[str]:
    source = tag("div", "from ", tag("code", str(entry.source)), class_="small") if entry.source else ""
    figure = f"{'about ' if entry.guessed else ''}{size:,}"
    return f"{count:,}", figure, tag("code", entry.tensor), str([*entry.perm]), joined(prose(entry.reason), source)


def hints(report: Report) -> Markup:
    rows = [(f"{h.transposes:,}", f"{h.bytes:,}", tag("code", h.change), h.condition) for h in report.hints]
    listed = table("hints", ("would remain", "bytes", "with", "when"), rows)
    return lines(tag("h2", "What would help"), listed) if rows else joined()


def table(kind: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    body = tag("tbody", lines(*(tag("tr", *(tag("td", cell) for cell in row)) for row in rows[:MAX_ROWS])))
    return joined(tag("table", head, body, class_=kind), _omitted(len(rows), "row"))


def _omitted(total: int, noun: str) -> Markup:
    rest = total - MAX_ROWS
    return tag("p", f"And {counted(rest, f'more {noun}')}; --json has them all.") if rest > 0 else joined()
