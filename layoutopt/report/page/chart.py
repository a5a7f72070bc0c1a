"""A contest as a bar chart: a row for each contestant, with its cost or why it is out."""

from layoutopt.report.measurement import Contest, Reading
from layoutopt.report.page.markup import Markup, joined, lines, tag


def chart(contest: Contest | None) -> Markup:
    if contest is None:
        return joined()
    longest = max(abs(reading.cost or 0) for reading in contest.tried) or 1
    summary = contest.summary()
    return lines(
        tag("h2", "Contestants"),
        tag("p", f"{summary[:1].upper()}{summary[1:]}. Shorter is better."),
        tag("table", lines(*(_row(reading, contest, longest) for reading in contest.tried)), class_="chart"),
    )


def _row(reading: Reading, contest: Contest, longest: float) -> Markup:
    role = "winner" if reading.name == contest.winner else "out" if reading.problem else "loser"
    cost, bar = "", joined()
    if reading.cost is not None:
        cost = contest.spell(reading.cost)
        bar = tag("div", class_="bar", style=f"width:{100 * max(reading.cost, 0) / longest:.1f}%")
    cells = (
        cost,
        "" if reading.ratio is None else f"{reading.ratio:.2f}",
        joined(tag("code", reading.name), " written" if role == "winner" else ""),
        joined(bar, reading.problem or ""),
    )
    return tag("tr", *(tag("td", cell) for cell in cells), class_=role)
