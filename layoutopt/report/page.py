"""The HTML report."""

from layoutopt.graph.model import Graph
from layoutopt.report.report import Report


def render_page(title: str, original: Graph, optimised: Graph, report: Report) -> str:
    raise NotImplementedError
