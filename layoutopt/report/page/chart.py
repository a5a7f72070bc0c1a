"""A contest as a bar chart: a row for each contestant, with its cost or why it is out."""

from layoutopt.report.measurement import Contest, Measurement, Reading
from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.page.tables import table


def chart(contest: Contest | None) -> Markup:
    if contest is None:
        return joined()
    return lines(
        tag("h2", "What was tried"),
        tag("p", "Each row is a result that the runtime has judged. Shorter is better."),
        bars(contest, contest.winner),
    )


def bars(measurement: Measurement, winner: str | None = None) -> Markup:
    longest = max(abs(reading.cost or 0) for reading in measurement.tried) or 1
    rows = [_row(reading, measurement, longest, winner) for reading in measurement.tried]
    return table("chart", ("cost", "over the first", "model", ""), rows)


def _row(reading: Reading, measurement: Measurement, longest: float, winner: str | None) -> list[str]:
    role = "winner" if reading.name == winner else "out" if reading.problem else "loser"
    cost, bar = "", joined()
    if reading.cost is not None:
        cost = measurement.spell(reading.cost)
        bar = tag("div", class_=f"bar {role}", style=f"width:{100 * max(reading.cost, 0) / longest:.1f}%")
    return [
        cost,
        "" if reading.ratio is None else f"{reading.ratio:.2f}",
        joined(prose(reading.name), tag("b", ", which was written") if role == "winner" else ""),
        joined(bar, prose(reading.problem or "")),
    ]
