"""Tells which of the user's nodes a runtime's kernel stands for.

Runtimes decorate, join and invent names. So each node is staged under a label that can be found again in any of those.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace

from layoutopt.files import Draft
from layoutopt.graph.model import Graph, Node
from layoutopt.report.figures import Site
from layoutopt.report.nodes import NodeCost, Refusal, place_of, sized_by_data
from layoutopt.rules.registry import is_pointwise
from layoutopt.runtimes.protocol import Kernel, Reason
from layoutopt.shapes.dependence import behind_data_sizes

_LABEL = re.compile(r"lo(\d+)x")
_LAYOUT_SUFFIX = re.compile(r"(_token_\d+|_nchwc|_bn|_mul)+$")
_MOST_FUSED = 12


class Legend:
    def __init__(self, draft: Draft, graph: Graph, original: Graph | None = None, sites: Iterable[Site] = ()) -> None:
        """`draft` is the written form of `graph`, which was made from `original` by rewriting these `sites`."""
        self.graph, self.draft = graph, draft.copy()
        self._makers = _makers(graph)
        self._users_nodes = _makers(original or graph)
        self._labelled: list[Node | None] = []
        for node in self.draft.proto.graph.node:
            node.name = f"lo{len(self._labelled)}x"
            self._labelled.append(self._makers.get(next(filter(None, node.output), "")))
        self._forms = _forms_by_node(self._users_nodes, sites)

    def node_in(self, text: str) -> Node | None:
        """Of several that were fused, the first. A few kernels are named after their result instead."""
        if (label := _LABEL.search(text)) and int(label[1]) < len(self._labelled):
            return self._labelled[int(label[1])]
        return self._makers.get(text) or self._makers.get(_LAYOUT_SUFFIX.sub("", text))

    def in_users_words(self, text: str) -> str:
        def name(label: re.Match[str]) -> str:
            return place_of(self.users_node(node)).name if (node := self.node_in(label[0])) else label[0]

        return _LABEL.sub(name, text)

    def users_node(self, node: Node) -> Node:
        outputs = node.origins[0].output if node.origins else ()
        return self._users_nodes.get(next(filter(None, outputs), ""), node)

    def costs(
        self, kernels: Mapping[Kernel, float], total: float, floor: Callable[[Node], float] | None = None
    ) -> tuple[NodeCost, ...]:
        """They add up to `total`. A node without a cost is among them only if a form changed it."""
        merged: Counter[Node | Kernel] = Counter()
        for kernel, cost in kernels.items():
            node = self.node_in(kernel.name)
            merged[self.users_node(node) if node else kernel] += cost  # type: ignore[assignment]  # counts floats
        whole = sum(merged.values())
        costs = {what: self._cost(what, part / whole, total) for what, part in merged.most_common() if part > 0}
        for what, own in costs.items():
            if floor and isinstance(what, Node):
                costs[what] = replace(own, floor=min(own.cost, max(map(floor, _with_its_hosts(what, costs)))))
        costly = sorted(costs.values(), key=lambda cost: -cost.excess)
        return (*costly, *(self._cost(node, 0, total) for node in self._forms if node not in costs))

    def _cost(self, what: Node | Kernel, share: float, total: float) -> NodeCost:
        if isinstance(what, Kernel):
            return NodeCost(what.name, what.op_type, None, None, share * total, share, is_added=True)
        return NodeCost(**vars(place_of(what)), cost=share * total, share=share, forms=self._forms.get(what, ()))

    def refusals(self, reasons: Mapping[Kernel, Reason]) -> tuple[Refusal, ...]:
        found: dict[Node | Kernel, Refusal] = {}
        behind = behind_data_sizes(self.graph) if reasons else {}
        for kernel, (reason, advice) in reasons.items():
            reason = self.in_users_words(reason)
            if (node := self.node_in(kernel.name)) and node in behind:
                found.setdefault(self.users_node(node), sized_by_data(self.users_node(node), behind[node]))
            elif node:
                own = self.users_node(node)
                found.setdefault(own, Refusal(**vars(place_of(own)), reason=reason, advice=advice))
            else:
                found[kernel] = Refusal(kernel.name, kernel.op_type, None, None, reason, advice)
        return tuple(found.values())


def _with_its_hosts(node: Node, costly: Container[Node | Kernel]) -> list[Node]:
    """A fused layer may count under its activation."""
    found = [node]
    for each in found:
        makers = (value.producer for value in each.inputs if value and is_pointwise(each))
        found += [maker for maker in makers if maker and maker not in costly and maker not in found][
            : _MOST_FUSED - len(found)
        ]
    return found


def _forms_by_node(users_nodes: Mapping[str, Node], sites: Iterable[Site]) -> dict[Node, tuple[str, ...]]:
    """What only tidied a node gets no credit beside what made it faster."""
    changes = defaultdict[Node, list[Site]](list)
    for site in (site for site in sites if site.is_applied):
        for name in (name for origin in site.origins for name in origin.output[:1] if name in users_nodes):
            changes[users_nodes[name]].append(site)
    forms = {
        node: tuple(dict.fromkeys(site.form for site in [site for site in own if site.is_for_speed] or own))
        for node, own in changes.items()
    }
    for node in filter(is_pointwise, users_nodes.values()):  # a fused layer may count under its activation
        makers = {value.producer for value in node.inputs if value and value.varies}
        if len(makers) == 1 and (maker := makers.pop()) in forms:
            forms.setdefault(node, forms[maker])
    return forms


def _makers(graph: Graph) -> dict[str, Node]:
    return {value.name: node for node in graph.main.nodes for value in node.outputs if value}
