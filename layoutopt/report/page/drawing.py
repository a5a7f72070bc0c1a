"""The graph before and after, as two SVG pictures with one legend."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from layoutopt.report.page.captions import MEANINGS, caption
from layoutopt.report.page.folding import Box, Fold, arrows, fold
from layoutopt.report.page.layouts import UNCHANGED
from layoutopt.report.page.markup import Markup, joined, lines, tag
from layoutopt.report.page.placement import BOX_HEIGHT, BOX_WIDTH, Point, place
from layoutopt.report.page.steps import TRANSPOSES, Step
from layoutopt.report.report import Report
from layoutopt.verification.results import counted

_HUES = 7
"""style.css has this many, and one more that the rarest layouts share."""
Palette = dict[str, str]


def draw(before: list[Step], after: list[Step], report: Report) -> Markup:
    palette = _palette(before + after)
    panes = (
        _pane("Before", before, report.before.transposes, palette),
        _pane("After", after, report.after.transposes, palette),
    )
    return lines(_legend(before + after, palette), tag("div", *panes, class_="panes"))


def _palette(steps: list[Step]) -> Palette:
    """A CSS class for each layout. NCHW and NHWC have the same colours on every page."""
    used = [layout for layout, _ in Counter(step.layout for step in steps).most_common()]
    hued = dict.fromkeys(["NCHW", "NHWC", *(layout for layout in used if layout != UNCHANGED)])
    classes = {layout: f"hue{min(index, _HUES)}" for index, layout in enumerate(hued)} | {UNCHANGED: "plain"}
    return {layout: colour for layout, colour in classes.items() if layout in used}


def _legend(steps: list[Step], palette: Palette) -> Markup:
    names = {colour: "other layouts" if colour == f"hue{_HUES}" else layout for layout, colour in palette.items()}
    roles = {step.role for step in steps}
    rows = {
        "Layout of the result": names,
        "Transpose": {f"plain {role.value}": meaning for role, meaning in MEANINGS.items() if role in roles},
    }
    return lines(
        *(
            tag(
                "p", tag("b", title), *(tag("span", tag("i", class_=c), text) for c, text in keys.items()), class_="key"
            )
            for title, keys in rows.items()
            if keys
        )
    )


def _pane(title: str, steps: list[Step], transposes: int, palette: Palette) -> Markup:
    count = counted(transposes, "Transpose")
    if (unseen := transposes - sum(step.role in TRANSPOSES for step in steps)) > 0:
        count += f", of which {unseen} on constants or in functions"
    picture, width = _picture(f"The graph {title.lower()}", fold(steps), palette)
    heading = tag("figcaption", tag("b", title), " ", count)
    return tag("figure", heading, tag("div", picture, tabindex=0), style=f"--width:{width}px")


def _picture(label: str, boxes: list[Box], palette: Palette) -> tuple[Markup, int]:
    layouts = arrows(boxes)
    centres, routes, width, height = place(len(boxes), layouts)
    shapes = lines(
        *(tag("path", d=" ".join(_curve(routes[arrow])), class_=palette[layout]) for arrow, layout in layouts.items()),
        *(_box(box, centres[index], palette) for index, box in enumerate(boxes)),
    )
    return tag("svg", shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=label), width


def _curve(route: list[Point]) -> Iterator[str]:
    """Bends only in the gaps between rows, so that it crosses no box."""
    reach = BOX_HEIGHT // 2
    yield f"M{route[0].x} {route[0].y}"
    for start, end in pairwise(route):
        if start.x != end.x:
            middle = (start.y + end.y) // 2
            yield f"V{start.y + reach}C{start.x} {middle + 4} {end.x} {middle - 4} {end.x} {end.y - reach}"
    yield f"V{route[-1].y}"


def _box(box: Box, centre: Point, palette: Palette) -> Markup:
    first, text = box.steps[0], caption(box)
    classes = f"{palette[first.layout]} {first.role.value}" if box.fold is Fold.STRETCH else "folded"
    size = {"width": BOX_WIDTH, "height": BOX_HEIGHT}
    return tag(
        "g",
        tag("title", lines(*text.tooltip)),
        tag("rect", x=3, y=3, **size) if len(box.steps) > 1 else joined(),
        tag("rect", **size),
        tag("text", text.heading, x=10, y=14, class_="heading"),
        tag("text", text.aside, x=BOX_WIDTH - 10, y=14, class_="aside"),
        tag("text", text.detail, x=10, y=27),
        class_=classes,
        transform=f"translate({centre.x - BOX_WIDTH // 2} {centre.y - BOX_HEIGHT // 2})",
    )
