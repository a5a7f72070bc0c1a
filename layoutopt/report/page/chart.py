"""A contest as a bar chart: a row for each contestant, with its cost or why it is out."""

from layoutopt.report.measurement import Contest, Measurement, Reading
from layoutopt.report.page.markup import Markup, joined, lines, tag


def chart(contest: Contest | None) -> Markup:
    if contest is None:
        return joined()
    summary = contest.summary()
    return lines(
        tag("h2", "Contestants"),
        tag("p", f"{summary[:1].upper()}{summary[1:]}. Shorter is better."),
        bars(contest, contest.winner),
    )


def bars(measurement: Measurement, winner: str | None = None) -> Markup:
    longest = max(abs(reading.cost or 0) for reading in measurement.tried) or 1
    rows = (_row(reading, measurement, longest, winner) for reading in measurement.tried)
    return tag("table", lines(*rows), class_="chart")


def _row(reading: Reading, measurement: Measurement, longest: float, winner: str | None) -> Markup:
    role = "winner" if reading.name == winner else "out" if reading.problem else "loser"
    cost, bar = "", joined()
    if reading.cost is not None:
        cost = measurement.spell(reading.cost)
        bar = tag("div", class_="bar", style=f"width:{100 * max(reading.cost, 0) / longest:.1f}%")
    cells = (
        cost,
        "" if reading.ratio is None else f"{reading.ratio:.2f}",
        joined(tag("code", reading.name), " written" if role == "winner" else ""),
        joined(bar, reading.problem or ""),
    )
    return tag("tr", *(tag("td", cell) for cell in cells), class_=role)
