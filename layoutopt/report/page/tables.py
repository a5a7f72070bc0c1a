"""Tables that become a stack of labelled blocks on a narrow screen."""

from collections.abc import Sequence

from layoutopt.report.page.markup import Markup, joined, lines, tag
from layoutopt.verification.results import counted

MAX_ROWS = 200


def table(kind: str, headings: Sequence[str], rows: Sequence[Sequence[str]], figures: int = 2) -> Markup:
    """So many columns at the left hold `figures`."""
    kinds = ["figure" if column < figures else "words" for column in range(len(headings))]

    def row_of(cells: Sequence[str]) -> Markup:
        labelled = zip(cells, kinds, headings, strict=True)
        return tag("tr", *(tag("td", cell, class_=own, data_label=heading) for cell, own, heading in labelled))

    head = tag("tr", *(tag("th", heading, class_=own) for heading, own in zip(headings, kinds, strict=True)))
    body = lines(*map(row_of, rows[:MAX_ROWS]))
    return joined(tag("table", tag("thead", head), tag("tbody", body), class_=kind), omitted(len(rows), "row"))


def omitted(total: int, noun: str) -> Markup:
    rest = total - MAX_ROWS
    return tag("p", f"And {counted(rest, f'more {noun}')}; --json has them all.") if rest > 0 else joined()
