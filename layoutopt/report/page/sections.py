"""The parts of the page that are words and figures."""

from collections.abc import Iterator, Sequence

from layoutopt.report.gains import Gain, gains
from layoutopt.report.measurement import Measurement
from layoutopt.report.nodes import Refusal
from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.page.tables import MAX_ROWS, omitted, table
from layoutopt.report.reasons import Remaining
from layoutopt.report.report import Report
from layoutopt.report.summary import Statement
from layoutopt.report.wording import spelled_size


def header(title: str, report: Report) -> Markup:
    purpose = f"chosen by {report.measurement.runtime}" if report.measurement else f"for {report.runtime}"
    return tag("header", tag("h1", title), tag("p", prose(f"Target {report.target}, {purpose}.")))


def summary(report: Report) -> Markup:
    gained, checked, left, _ = report.summary()
    cards = tag("div", *(_card(*row) for row in _figures(report)), class_="cards")
    return lines(
        _statements("What was gained", gained),
        cards,
        _statements("What was checked", checked),
        _statements("What is left", left),
    )


def _statements(title: str, statements: Sequence[Statement]) -> Markup:
    paragraphs = (tag("p", prose(text), class_=f"verdict {mood or 'plain'}") for text, mood in statements)
    return lines(tag("h2", title), *paragraphs) if statements else joined()


def _figures(report: Report) -> Iterator[tuple[str, float, float]]:
    """The target's own measure comes first."""
    rows: list[tuple[str, float | None, float | None]] = []
    if (quantisation := report.quantisation) and quantisation.cycles:
        rows = [("estimated cycles, in float and quantised", quantisation.float_cycles, quantisation.cycles)]
    elif report.chip and report.chip.after:
        rows = report.chip.figures()
    elif contest := report.measurement:
        rows = [(f"{contest.unit} in {contest.runtime}", contest.before, contest.after)]
    for title, before, after in (*rows, *report.figures()):
        if before is not None and after is not None and (before or after):
            yield title, before, after


def _card(title: str, before: float, after: float) -> Markup:
    bars = (
        tag("div", class_=f"bar {side}", style=f"width:{100 * max(number, 0) / max(before, after, 1e-9):.1f}%")
        for side, number in (("before", before), ("after", after))
    )
    old, new = (f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}" for number in (before, after))
    return tag("div", tag("h3", title[:1].upper() + title[1:]), tag("p", f"{old} → ", tag("b", new)), *bars)


def notes(report: Report) -> Markup:
    found = [*(f"Note: {note}" for note in report.summary().notes), *report.remarks()]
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


def refusals(title: str, groups: Sequence[Sequence[Refusal]]) -> Markup:
    rows = [
        (f"{len(group):,}", prose(group[0].with_its_shape()), prose(group[0].reason), prose(group[0].advice))
        for group in groups
    ]
    listed = table("refused", ("nodes", "such as", "why", "what to do"), rows, figures=1)
    return lines(tag("h2", title), listed) if rows else joined()


def reasons(report: Report) -> Markup:
    headings = ("count", "moves", "perm", "why")
    real, cancelled = (
        [_reason(*row) for row in report.findings() if row.first.wrapper is kind] for kind in (False, True)
    )
    return lines(
        tag("h2", "Why Transposes remain"),
        table("reasons", headings, real, figures=3) if real else tag("p", "No Transpose that moves data remains."),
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
