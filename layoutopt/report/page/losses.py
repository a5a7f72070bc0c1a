"""What quantising cost: signal to noise along the model, and the layers that lose the most."""

from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.page.tables import table
from layoutopt.report.quantisation import LayerLoss, Quantisation, Raised

_WIDTH, _HEIGHT, _MARGIN = 1000, 220, 12
_LEFT = 50
_LOWEST_DB, _HIGHEST_DB, _GRID_DB = -10, 100, 20
_WORST = 10
_READING_AID = (
    "The layers run from left to right. The line is what is left at each, a dot what would be left if that layer alone "
    "were quantised, and the dashes are --min-snr. Higher is better. Rest the pointer on a dot for more."
)
_TRADE_AID = (
    "Each dot is a model with more layers raised, as judged on the CPU. Across are its cycles as a share of float's, "
    "by a rough estimate of our own. The dashes are --min-snr."
)


def losses(quantisation: Quantisation | None) -> Markup:
    if quantisation is None:
        return joined()
    worst = quantisation.worst_layers(_WORST)
    outputs = (tag("li", tag("code", output.name), f" {output.snr:.1f} dB") for output in quantisation.outputs)
    raised = [(f"{each.bits} bits" if each.bits <= 16 else "float", _raised(each)) for each in quantisation.raised]
    return lines(
        tag("h2", "What quantising cost"),
        tag("p", "Each output's signal to noise, against the float original. Every 6 dB more halve the error."),
        tag("ul", *outputs),
        *([_trade(quantisation), tag("p", _TRADE_AID, class_="small")] if quantisation.curve[1:] else []),
        table("raised", ("raised to", "what"), raised, figures=1) if raised else "",
        *([_plot(quantisation, worst), tag("p", _READING_AID, class_="small")] if worst else []),
        table("worst", ("dB alone", "dB so far", "the layers that lose most"), [*map(_row, worst)]) if worst else "",
    )


def _raised(each: Raised) -> Markup:
    return joined(f"the {each.part} of {each.op_type} ", tag("code", each.name))


def _trade(quantisation: Quantisation) -> Markup:
    """Accuracy against cycles, over the models that the search has tried."""
    widest = max(1, *(point.share_of_float for point in quantisation.curve)) * 1.05
    placed = [(f"{_LEFT + (_WIDTH - _LEFT) * p.share_of_float / widest:.1f}", p) for p in quantisation.curve]
    dots = (
        tag("circle", tag("title", f"{p.snr:.1f} dB at {p.share_of_float:.2f} of float"), cx=x, cy=_y(p.snr), r=5)
        for x, p in placed
    )
    marks = (
        tag("text", f"{share:.0%}", x=f"{_LEFT + (_WIDTH - _LEFT) * share / widest:.1f}", y=_HEIGHT - 2)
        for share in (0.25, 0.5, 0.75, 1)
    )
    line = tag("polyline", points=" ".join(f"{x},{_y(point.snr)}" for x, point in placed))
    return _picture("Accuracy against cycles", quantisation, *marks, line, *dots)


def _picture(name: str, quantisation: Quantisation, *parts: Markup) -> Markup:
    grid = (
        joined(_level(db, "grid"), tag("text", f"{db} dB", x=_LEFT - 6, y=_y(db) + 3, class_="aside"))
        for db in range(0, _HIGHEST_DB + 1, _GRID_DB)
    )
    goal = _level(quantisation.min_snr, "least") if quantisation.score is None else ""
    picture = tag("svg", lines(*grid, goal, *parts), viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=name)
    return tag("div", picture, class_="losses")


def _plot(quantisation: Quantisation, worst: list[LayerLoss]) -> Markup:
    step = (_WIDTH - _LEFT) / len(quantisation.layers)
    placed = [(f"{_LEFT + (place + 0.5) * step:.1f}", layer) for place, layer in enumerate(quantisation.layers)]
    dots = (
        tag(
            "circle",
            tag("title", f"{layer}: {layer.own_snr:.1f} dB alone, {layer.snr:.1f} dB so far"),
            cx=x,
            cy=_y(layer.own_snr),
            r=3,
            class_="worst" if layer in worst else "",
        )
        for x, layer in placed
    )
    # An attribute's length is bounded, so a long line comes in pieces.
    points = [f"{x},{_y(layer.snr)}" for x, layer in placed]
    line = (tag("polyline", points=" ".join(points[start : start + 101])) for start in range(0, len(points), 100))
    return _picture("Signal to noise, layer by layer", quantisation, *line, *dots)


def _level(db: float, kind: str) -> Markup:
    return tag("line", x1=_LEFT, x2=_WIDTH, y1=_y(db), y2=_y(db), class_=kind)


def _y(db: float) -> float:
    share = (min(max(db, _LOWEST_DB), _HIGHEST_DB) - _LOWEST_DB) / (_HIGHEST_DB - _LOWEST_DB)
    return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN), 1)


def _row(layer: LayerLoss) -> tuple[str, ...]:
    remark = ", which leaves its calibrated range" if layer.saturates else ""
    return f"{layer.own_snr:.1f}", f"{layer.snr:.1f}", prose(f"{layer}{remark}")
