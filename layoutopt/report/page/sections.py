"""The parts of the page that are words and figures."""

from collections.abc import Iterator, Sequence

from layoutopt.algebra import orders
from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.report import Report
from layoutopt.verification.results import counted

MAX_ROWS = 200


def header(title: str, report: Report) -> Markup:
    target = tag("p", "Target ", tag("code", report.target), f", for {report.runtime}. {_search(report)}")
    return tag("header", tag("h1", title), target)


def _search(report: Report) -> str:
    if report.strategy == "forward":
        return "The layouts come from one forward pass, and need not be optimal."
    quality = "optimal over all candidates" if report.optimal else "the best found within the bound on effort"
    return f"The layouts are {quality}."


def figures(report: Report) -> Markup:
    before, after = report.before, report.after
    cards = (
        _card("Transposes", before.transposes, after.transposes),
        _card("Bytes that they move", before.bytes, after.bytes),
        _card("Nodes", before.nodes, after.nodes),
    )
    return tag("div", *cards, class_="cards")


def _card(title: str, before: int, after: int) -> Markup:
    bars = (
        tag("div", class_=f"bar {side}", style=f"width:{100 * number / max(before, after, 1):.1f}%")
        for side, number in (("before", before), ("after", after))
    )
    return tag("div", tag("h3", title), tag("p", f"{before:,} → ", tag("b", f"{after:,}")), *bars)


def verdict(report: Report) -> Markup:
    verification = report.verification
    if verification is None:
        return tag("p", "Not checked: the result was not run against the original.", class_="verdict doubtful")
    summary = verification.summary()
    mood = "good" if verification.verified else "doubtful" if verification.agree else "bad"
    return tag("p", summary[:1].upper() + summary[1:], class_=f"verdict {mood}")


def notes(report: Report) -> Markup:
    found = list(_notes(report))
    items = (tag("li", prose(note)) for note in found[:MAX_ROWS])
    return joined(tag("ul", *items), _omitted(len(found), "note")) if found else joined()


def _notes(report: Report) -> Iterator[str]:
    after = report.after
    if after.wrapper_transposes:
        kept = f"{after.transposes - after.wrapper_transposes:,} ({after.bytes - after.wrapper_bytes:,} bytes)"
        wrappers = f"{after.wrapper_transposes:,} of the Transposes wrap channels-last operators"
        yield f"{wrappers}; a runtime that cancels those keeps {kept}."
    if report.sample_shapes:
        shapes = ", ".join(f"`{name}` {list(shape)}" for name, shape in report.sample_shapes.items())
        yield f"Bytes are counted at {shapes}."
    for role, vectors in (("Input", report.inputs), ("Output", report.outputs)):
        for name, vector in vectors.items():
            if vector and vector != orders.identity(len(vector)):
                yield f"{role} `{name}` is now the old one transposed by {list(vector)}."
    yield from (
        f"Note: {note}" for note in (*report.notes, *(report.verification.notes if report.verification else ()))
    )


def reasons(report: Report) -> Markup:
    rows = [
        (
            f"{count:,}",
            f"{count * entry.bytes:,}",
            tag("code", entry.tensor),
            str(list(entry.perm)),
            prose(entry.reason),
        )
        for count, entry in report.rows()
    ]
    table = _table("reasons", ("count", "bytes", "tensor", "perm", "reason"), rows)
    return lines(tag("h2", "Why Transposes remain"), table if rows else tag("p", "No Transpose remains."))


def hints(report: Report) -> Markup:
    rows = [(f"{h.transposes:,}", f"{h.bytes:,}", tag("code", h.change), h.condition) for h in report.hints]
    table = _table("hints", ("would remain", "bytes", "with", "when"), rows)
    return lines(tag("h2", "What would help"), table) if rows else joined()


def _table(kind: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    body = tag("tbody", lines(*(tag("tr", *(tag("td", cell) for cell in row)) for row in rows[:MAX_ROWS])))
    return joined(tag("table", head, body, class_=kind), _omitted(len(rows), "row"))


def _omitted(total: int, noun: str) -> Markup:
    rest = total - MAX_ROWS
    return tag("p", f"And {counted(rest, f'more {noun}')}; --json has them all.") if rest > 0 else joined()
