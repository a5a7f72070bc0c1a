"""The HTML report: one page, with no script and nothing to fetch."""

from importlib import resources

from layoutopt.graph.model import Graph
from layoutopt.report.measurement import Measurement
from layoutopt.report.page import sections
from layoutopt.report.page.chart import bars, chart
from layoutopt.report.page.costs import costs
from layoutopt.report.page.drawing import draw
from layoutopt.report.page.losses import losses
from layoutopt.report.page.markup import Markup, lines, prose, tag
from layoutopt.report.page.steps import steps_after, steps_before
from layoutopt.report.report import Report

_PROLOGUE = Markup(
    '<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<meta name="color-scheme" content="light dark">\n'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_READING_AID = (
    "Data flows downwards; constants and shape arithmetic are left out. A stack of boxes is a stretch of nodes in one "
    "layout, or repeated layers. Rest the pointer on a box for more."
)


def render_page(title: str, original: Graph, optimised: Graph, report: Report) -> str:
    """Both graphs must have their shapes inferred."""
    return _page(
        title,
        sections.header(title, report),
        sections.summary(report),
        sections.notes(report),
        losses(report.quantisation),
        chart(report.measurement),
        _by_node(report.measurement) if report.measurement else _expected_on_the_cpu(report),
        sections.gains_by_form(report, report.measurement) if report.measurement else "",
        sections.forms(report),
        tag("h2", "The graph"),
        draw(steps_before(original, optimised), steps_after(original, optimised, report), report),
        tag("p", _READING_AID, class_="small"),
        sections.reasons(report),
        sections.hints(report),
        tag("footer", f"Made by layoutopt in {report.seconds:.1f} s.", class_="small"),
    )


def render_measurement(measurement: Measurement) -> str:
    title = ", ".join(row.name for row in measurement.tried)
    return _page(
        title,
        tag("header", tag("h1", title), tag("p", "Measured in ", tag("code", measurement.runtime), ".")),
        bars(measurement),
        tag("ul", *(tag("li", prose(f"Note: {note}")) for note in measurement.notes)),
        _by_node(measurement),
    )


def _expected_on_the_cpu(report: Report) -> Markup:
    return sections.refusals("Expected on the CPU", report.expected_on_cpu())


def _by_node(measurement: Measurement) -> Markup:
    refusals = (sections.refusals(f"On the CPU in {row.name}", row.refused_by_kind()) for row in measurement.shown)
    return lines(costs(measurement), *refusals)


def _page(title: str, *parts: str) -> str:
    style = Markup(resources.files(__name__).joinpath("style.css").read_text(encoding="utf-8"))
    head = lines(_PROLOGUE, tag("title", f"{title} · layoutopt"), tag("style", style))
    return f"<!DOCTYPE html>\n{tag('html', tag('head', head), tag('body', lines(*parts)), lang='en')}\n"
