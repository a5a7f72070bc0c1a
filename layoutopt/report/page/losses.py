"""What quantising cost: signal to noise along the model, and the layers that lose the most."""

from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.quantisation import LayerLoss, Quantisation

_WIDTH, _HEIGHT, _MARGIN = 1000, 220, 12
_LEFT = 50
_LOWEST_DB, _HIGHEST_DB, _GRID_DB = -10, 100, 20
_WORST = 10
_READING_AID = (
    "The layers run from left to right. The line is what is left at each, a dot what would be left if that layer alone "
    "were quantised, and the dashes are --min-snr. Higher is better. Rest the pointer on a dot for more."
)


def losses(quantisation: Quantisation | None) -> Markup:
    if quantisation is None:
        return joined()
    summary, worst = quantisation.summary(), quantisation.worst_layers(_WORST)
    outputs = (tag("li", tag("code", output.name), f" {output.snr:.1f} dB") for output in quantisation.outputs)
    headings = tag("tr", *(tag("th", title) for title in ("dB alone", "dB so far", "the layers that lose the most")))
    return lines(
        tag("h2", "What quantising cost"),
        tag("p", f"{summary[:1].upper()}{summary[1:]}."),
        tag("ul", *outputs, *(tag("li", prose(f"Note: {note}")) for note in quantisation.notes)),
        *([_plot(quantisation, worst), tag("p", _READING_AID, class_="small")] if worst else []),
        tag("table", headings, lines(*map(_row, worst))) if worst else "",
    )


def _plot(quantisation: Quantisation, worst: list[LayerLoss]) -> Markup:
    step = (_WIDTH - _LEFT) / len(quantisation.layers)
    placed = [(f"{_LEFT + (place + 0.5) * step:.1f}", layer) for place, layer in enumerate(quantisation.layers)]
    grid = (
        joined(_level(db, "grid"), tag("text", f"{db} dB", x=_LEFT - 6, y=_y(db) + 3, class_="aside"))
        for db in range(0, _HIGHEST_DB + 1, _GRID_DB)
    )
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
    parts = lines(*grid, _level(quantisation.min_snr, "least"), *line, *dots)
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", class_="losses", role="img")


def _level(db: float, kind: str) -> Markup:
    return tag("line", x1=_LEFT, x2=_WIDTH, y1=_y(db), y2=_y(db), class_=kind)


def _y(db: float) -> float:
    share = (min(max(db, _LOWEST_DB), _HIGHEST_DB) - _LOWEST_DB) / (_HIGHEST_DB - _LOWEST_DB)
    return round(_HEIGHT - _MARGIN - share * (_HEIGHT - 2 * _MARGIN), 1)


def _row(layer: LayerLoss) -> Markup:
    source = tag("div", "from ", tag("code", str(layer.source)), class_="small") if layer.source else ""
    remark = " leaves its calibrated range" if layer.saturates else ""
    cells = (
        f"{layer.own_snr:.1f}",
        f"{layer.snr:.1f}",
        joined(f"{layer.op_type} ", tag("code", layer.name), remark, source),
    )
    return tag("tr", *(tag("td", cell) for cell in cells))
