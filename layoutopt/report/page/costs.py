"""Where the cost goes: bars by module that open down to the nodes, with one bar for each model."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from layoutopt.report.measurement import Measurement
from layoutopt.report.nodes import NodeCost, Place, Refusal
from layoutopt.report.page.markup import Markup, joined, lines, tag
from layoutopt.verification.results import counted

_ADDED = "added by the runtime"
_MOST_LEVELS = 24
_NO_COST = "no cost of its own"
_READING_AID = (
    f"Click a row to open it. A node has {_NO_COST} if it was removed, or if the runtime fused it into a neighbour and "
    "counts both there. A node that costs nothing in any of the models is left out. The floor is the least that "
    "a node could cost, by the products that it must do and the data that it must touch, where the chip tells that."
)


@dataclass
class _Branch:
    """A module, or a node if it has a `place`. Each figure is by the model's column."""

    costs: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    excess: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    on_cpu: Counter[int] = field(default_factory=Counter)
    forms: dict[str, None] = field(default_factory=dict)
    children: dict[str, "_Branch"] = field(default_factory=dict)
    place: Place | None = None
    is_open: bool = False

    @property
    def is_shown(self) -> bool:
        return any(self.costs.values()) or bool(self.on_cpu)


def costs(measurement: Measurement) -> Markup:
    """It starts open at each model's first node, which is the one with the most to gain."""
    root, rows = _Branch(), measurement.shown
    for column, row in enumerate(rows):
        nodes: list[NodeCost | Refusal] = [*(row.nodes or ()), *(row.refused or ())]
        for node in nodes:
            _add(root, node, column, is_open=node is nodes[0])
    if not root.children:
        return joined()
    key = (tag("span", tag("i", class_=f"model{n % 4}"), row.name) for n, row in enumerate(rows))
    longest = max((cost for branch in root.children.values() for cost in branch.costs.values()), default=0)
    return lines(
        tag("h2", "Where the cost goes"),
        tag("p", *key, class_="key"),
        tag("div", _Drawing(measurement, len(rows), longest).branches(root), class_="costs"),
        tag("p", _READING_AID, class_="small"),
    )


def _path(node: Place) -> list[str]:
    """Where the exporter recorded no module, a name may still be a path."""
    if isinstance(node, NodeCost) and node.is_added:
        return [_ADDED, node.name]
    module = node.source.module if node.source else None
    modules = module.split(".") if module else list(filter(None, node.name.split("/")[:-1]))
    return [*(modules[:_MOST_LEVELS] or [node.op_type]), node.name]


def _add(root: _Branch, node: NodeCost | Refusal, column: int, *, is_open: bool) -> None:
    branch = root
    for name in _path(node):
        branch = branch.children.setdefault(name, _Branch())
        branch.is_open |= is_open
        if isinstance(node, NodeCost):
            branch.costs[column] += node.cost
            branch.excess[column] += node.excess
            branch.forms |= dict.fromkeys(node.forms)
        else:
            branch.on_cpu[column] += 1
    branch.place = branch.place or node


@dataclass
class _Drawing:
    measurement: Measurement
    columns: int
    longest: float

    def branches(self, parent: _Branch) -> Markup:
        ranked = sorted(parent.children.items(), key=lambda pair: -max(pair[1].excess.values(), default=0))
        return lines(*(self._branch(name, branch) for name, branch in ranked if branch.is_shown))

    def _branch(self, name: str, branch: _Branch) -> Markup:
        while len(branch.children) == 1 and not branch.place and next(iter(branch.children.values())).children:
            ((inner, branch),) = branch.children.items()
            name = f"{name}.{inner}"
        label = _node(branch.place, branch) if branch.place else tag("code", name)
        row = joined(tag("span", label), tag("span", *(self._bar(branch, n) for n in range(self.columns))))
        if not branch.children:
            return tag("div", row, class_="row")
        state = {"open": ""} if branch.is_open else {}
        return tag("details", tag("summary", row, class_="row"), self.branches(branch), **state)

    def _bar(self, branch: _Branch, column: int) -> Markup:
        cost, on_cpu = branch.costs.get(column, 0), branch.on_cpu[column]
        bar = tag("i", class_=f"model{column % 4}", style=f"width:{45 * cost / (self.longest or 1):.2f}%")
        mark = tag("strong", f"{counted(on_cpu, 'node')} on the CPU" if branch.children else "on the CPU")
        figure = self.measurement.spell(cost) if cost else "" if on_cpu else _NO_COST
        if (excess := branch.excess.get(column, 0)) < cost:
            figure += f", {excess:,.0f} above its floor"
        return tag("span", bar, figure, mark if on_cpu else "")


def _node(place: Place, branch: _Branch) -> Markup:
    facts = [str(list(place.shape)) if place.shape else "", place.source.line_of_code if place.source else ""]
    forms = (tag("em", form) for form in branch.forms)
    return joined(
        f"{place.op_type} ", tag("code", place.name), tag("span", f" {' '.join(facts)}", class_="small"), *forms
    )
