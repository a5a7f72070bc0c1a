"""Where the cost goes: bars by module that open down to the nodes, with one bar for each model."""

from collections import defaultdict
from dataclasses import dataclass, field

from layoutopt.report.measurement import Measurement, Reading
from layoutopt.report.nodes import NodeCost, Place, Refusal, by_kind
from layoutopt.report.page.markup import Markup, joined, lines, prose, tag
from layoutopt.report.page.sections import table

_ADDED = "added by the runtime"
_MOST_LEVELS = 24


@dataclass
class _Branch:
    """A module, or a node if it has a `place`."""

    costs: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    on_cpu: set[int] = field(default_factory=set)
    forms: dict[str, None] = field(default_factory=dict)
    children: dict[str, "_Branch"] = field(default_factory=dict)
    place: Place | None = None


def costs(measurement: Measurement) -> Markup:
    root, rows = _Branch(), measurement.shown
    for column, row in enumerate(rows):
        nodes: list[NodeCost | Refusal] = [*(row.nodes or ()), *(row.refused or ())]
        for node in nodes:
            _add(root, node, column)
    if not root.children:
        return joined()
    key = (tag("span", tag("i", class_=f"model{n % 4}"), row.name) for n, row in enumerate(rows))
    longest = max((cost for branch in root.children.values() for cost in branch.costs.values()), default=0)
    drawing = _Drawing(measurement, len(rows), longest)
    return lines(
        tag("h2", "Where the cost goes"),
        tag("p", *key, class_="key"),
        tag("div", drawing.branches(root, is_open=True), class_="costs"),
        *map(_refusals, rows),
        _gains(measurement, root) if len(rows) == 2 else "",
    )


def _path(node: Place) -> list[str]:
    """Where the exporter recorded no module, a name may still be a path."""
    if isinstance(node, NodeCost) and node.is_added:
        return [_ADDED, node.name]
    module = node.source.module if node.source else None
    modules = module.split(".") if module else list(filter(None, node.name.split("/")[:-1]))
    return [*(modules[:_MOST_LEVELS] or [node.op_type]), node.name]


def _add(root: _Branch, node: NodeCost | Refusal, column: int) -> None:
    branch = root
    for name in _path(node):
        branch = branch.children.setdefault(name, _Branch())
        if isinstance(node, NodeCost):
            branch.costs[column] += node.cost
            branch.forms |= dict.fromkeys(node.forms)
        else:
            branch.on_cpu.add(column)
    branch.place = branch.place or node


@dataclass
class _Drawing:
    measurement: Measurement
    columns: int
    longest: float

    def branches(self, parent: _Branch, *, is_open: bool) -> Markup:
        """The dearest first, which also starts open."""
        ranked = sorted(parent.children.items(), key=lambda pair: -max(pair[1].costs.values(), default=0))
        return lines(*(self._branch(name, branch, is_open and not at) for at, (name, branch) in enumerate(ranked)))

    def _branch(self, name: str, branch: _Branch, is_open: bool) -> Markup:
        while len(branch.children) == 1 and not branch.place and next(iter(branch.children.values())).children:
            ((inner, branch),) = branch.children.items()
            name = f"{name}.{inner}"
        label = [tag("code", name)]
        if place := branch.place:
            line = f" at {place.source.file}:{place.source.line}" if place.source and place.source.file else ""
            label += [tag("span", f" {place.op_type} {list(place.shape or ()) or ''}{line}", class_="small")]
            label += [tag("em", form) for form in branch.forms]
        row = joined(tag("span", *label), tag("span", *(self._bar(branch, n) for n in range(self.columns))))
        if not branch.children:
            return tag("div", row, class_="row")
        inside = self.branches(branch, is_open=is_open)
        return tag("details", tag("summary", row, class_="row"), inside, **({"open": ""} if is_open else {}))

    def _bar(self, branch: _Branch, column: int) -> Markup:
        cost = branch.costs.get(column, 0)
        bar = tag("i", class_=f"model{column % 4}", style=f"width:{58 * cost / (self.longest or 1):.2f}%")
        mark = tag("strong", "on the CPU") if column in branch.on_cpu else ""
        return tag("span", bar, self.measurement.spell(cost) if cost else "" if mark else "-", mark)


def _refusals(row: Reading) -> Markup:
    rows = [
        (f"{len(group):,}", group[0].op_type, prose(f"{group[0]}: {group[0].reason}"), prose(group[0].advice))
        for group in by_kind(row.refused or ())
    ]
    headings = ("count", "operator", "the first, and why", "what to do")
    return lines(tag("h2", f"On the CPU in {row.name}"), table("refused", headings, rows)) if rows else joined()


def _gains(measurement: Measurement, root: _Branch) -> Markup:
    """A fused group counts under one of its nodes, so a form gains what the innermost modules that it changed do."""
    sums: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0, 0])
    pending = [root]
    for branch in pending:
        pending += branch.children.values()
        nodes = [child for child in branch.children.values() if child.place]
        if forms := tuple(sorted({form for node in nodes for form in node.forms})):
            for column in (0, 1):
                sums[forms][column] += sum(node.costs.get(column, 0) for node in nodes)
    ranked = sorted(sums.items(), key=lambda pair: pair[1][1] - pair[1][0])
    rows = [(*map(measurement.spell, pair), joined(*(tag("em", form) for form in forms))) for forms, pair in ranked]
    headings = ("before", "after", "in the modules that these forms changed")
    return lines(tag("h2", "Which form gained what"), table("gains", headings, rows)) if rows else joined()
