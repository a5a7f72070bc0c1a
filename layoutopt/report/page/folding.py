"""Puts steps into few enough boxes to read: first stretches in one layout, then repeated layers, then the middle."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from networkx.utils import UnionFind

from layoutopt.report.page.steps import Role, Step

FEW_STEPS = 32
FEW_BOXES = 48
MAX_BOXES = 240
MAX_PERIOD = 80
MAX_ARROW_LENGTH = 6000
"""Of all arrows together, in boxes passed. Placing them takes time that grows with it."""

Arrow = tuple[int, int]


class Fold(Enum):
    STRETCH = auto()
    REPEATS = auto()
    MIDDLE = auto()


@dataclass
class Box:
    steps: list[Step]
    fold: Fold = Fold.STRETCH
    repeats: int = 0


def fold(steps: list[Step]) -> list[Box]:
    """Every step is in one box, and every arrow leads to a later box."""
    boxes = [Box([step]) for step in steps] if len(steps) <= FEW_STEPS else _stretches(steps)
    if len(boxes) > FEW_BOXES:
        boxes = list(_without_repeats(boxes))
    while len(boxes) > MAX_BOXES or sum(end - start for start, end in arrows(boxes)) > MAX_ARROW_LENGTH:
        kept = min(MAX_BOXES, len(boxes)) // 3
        boxes = [*boxes[:kept], Box(_steps_in(boxes[kept:-kept]), Fold.MIDDLE), *boxes[-kept:]]
    return boxes


def arrows(boxes: list[Box]) -> dict[Arrow, str]:
    """The indices of two boxes, with the layout of a tensor that goes from one to the other."""
    home = {step: index for index, box in enumerate(boxes) for step in box.steps}
    return {
        (home[source], index): source.layout
        for step, index in home.items()
        for source in step.sources
        if home[source] != index
    }


def _stretches(steps: list[Step]) -> list[Box]:
    """Neighbours join only if equally many borders lie before them, so that no path leaves a box and comes back."""
    borders: dict[Step, int] = {}
    stretches = UnionFind(steps)
    for step in steps:
        borders[step] = max((borders[source] + _is_border(source, step) for source in step.sources), default=0)
        stretches.union(step, *(source for source in step.sources if borders[source] == borders[step]))
    boxes: dict[Step, Box] = {}
    for step in sorted(steps, key=borders.__getitem__):
        boxes.setdefault(stretches[step], Box([])).steps.append(step)
    return list(boxes.values())


def _is_border(source: Step, step: Step) -> bool:
    return source.layout != step.layout or source.role is not Role.OPERATOR or step.role is not Role.OPERATOR


def _without_repeats(boxes: list[Box]) -> Iterator[Box]:
    """Of a sequence of boxes that comes several times in a row, only the first is kept."""
    kinds: dict[Hashable, int] = {}
    looks = [kinds.setdefault(_look(box), len(kinds)) for box in boxes]
    start = 0
    while start < len(boxes):
        period, repeats = _best_repeat(looks, start)
        end = start + period * (1 + repeats)
        yield from boxes[start : start + period]
        if repeats:
            yield Box(_steps_in(boxes[start + period : end]), Fold.REPEATS, repeats)
        start = end


def _look(box: Box) -> Hashable:
    """Leaves out the sizes, which differ between the stages of a network."""
    return box.steps[0].role, box.steps[0].layout, frozenset(step.label for step in box.steps)


def _best_repeat(looks: list[int], start: int) -> tuple[int, int]:
    """The length of the sequence at `start` whose repeats hide the most boxes, and their number."""
    best, hidden = (1, 0), 2
    for period, look in enumerate(looks[start + 1 : start + 1 + MAX_PERIOD], 1):
        if look == looks[start]:
            first, repeats = looks[start : start + period], 0
            while looks[start + period * (repeats + 1) : start + period * (repeats + 2)] == first:
                repeats += 1
            if period * repeats > hidden:
                best, hidden = (period, repeats), period * repeats
    return best


def _steps_in(boxes: Iterable[Box]) -> list[Step]:
    return [step for box in boxes for step in box.steps]
