"""What a box says, on its face and when the pointer rests on it."""

from collections import Counter
from typing import NamedTuple

from layoutopt.graph.model import Value
from layoutopt.report.nodes import place_of
from layoutopt.report.page.folding import Box, Fold
from layoutopt.report.page.markup import clipped, tail
from layoutopt.report.page.steps import TRANSPOSES, Role, Step
from layoutopt.verification.results import counted

LINE_LENGTH = 29
"""What a box has room for, in the monospaced font of style.css."""
MEANINGS = {
    Role.REMOVED: "removed, or moved elsewhere",
    Role.REMAINING: "remains",
    Role.WRAPPER: "the runtime cancels it",
}
_COUNTED = {Role.WRAPPER: "that the runtime cancels"}


class Caption(NamedTuple):
    heading: str
    aside: str
    detail: str
    tooltip: list[str]


def caption(box: Box) -> Caption:
    if box.fold is Fold.STRETCH and len(box.steps) == 1:
        return _of_a_step(box.steps[0])
    operators = Counter(step.label for step in box.steps).most_common()
    nodes, inventory = counted(len(box.steps), "node"), ", ".join(f"{count} {label}" for label, count in operators)
    tooltip = [nodes, clipped(inventory, 400), f"from {_name(box.steps[0])}", f"to {_name(box.steps[-1])}"]
    if box.fold is Fold.STRETCH:
        kinds = clipped(", ".join(label for label, _ in operators), LINE_LENGTH)
        return Caption(nodes, _beside(nodes, box.steps[0].layout), kinds, [*tooltip, box.steps[0].layout])
    roles = Counter(step.role for step in box.steps)
    transposes = ", ".join(f"{roles[role]} {_COUNTED.get(role, role.value)}" for role in TRANSPOSES if roles[role])
    heading = f"{box.repeats} more like the above" if box.fold is Fold.REPEATS else f"{nodes} not drawn"
    summary = f"Transposes: {transposes or 'none'}"
    detail = summary if len(summary) <= LINE_LENGTH else clipped(transposes, LINE_LENGTH)
    return Caption(heading, "", detail, [*tooltip, summary])


def _of_a_step(step: Step) -> Caption:
    heading, sizes = clipped(step.label, LINE_LENGTH), _sizes(step.tensor)
    tooltip = [f"{step.label}: {_name(step)}", f"{sizes} {step.layout}", MEANINGS.get(step.role, ""), step.remark]
    return Caption(heading, _beside(heading, sizes), tail(_users_name(step), LINE_LENGTH), tooltip)


def _users_name(step: Step) -> str:
    maker = step.tensor.producer
    return step.tensor.name if step.role is Role.PORT or maker is None else place_of(maker).users_name


def _beside(heading: str, aside: str) -> str:
    return aside if len(heading) + len(aside) < LINE_LENGTH else ""


def _name(step: Step) -> str:
    scope = step.tensor.scope
    return tail(step.tensor.name, 200) + (f" in subgraph {tail(scope.proto.name, 80)}" if scope.parent else "")


def _sizes(tensor: Value) -> str:
    return "\N{MULTIPLICATION SIGN}".join(str(size) if isinstance(size, int) else "?" for size in tensor.shape or ())
