"""The graph without its Transposes: which node makes each tensor, and which ones read it, through any view."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import networkx as nx

from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.candidates import Candidate, Port
from layoutopt.choice.chip_prices import ChipPrices
from layoutopt.choice.legality import batch_size, limits_for
from layoutopt.choice.prices import Prices
from layoutopt.choice.repertoire import Repertoire
from layoutopt.choice.space import Likeness, Space
from layoutopt.choice.views import Views
from layoutopt.graph.dtypes import INDICES, element_bytes
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.graph.quantisation import codes_behind
from layoutopt.rules.registry import Rules, is_pointwise
from layoutopt.rules.signature import Signature
from layoutopt.targets.target import Target

LARGE_WEIGHT_BYTES = 1 << 14
_COMMON = ("MatMul", "Gemm", "Conv", "Reshape", "Squeeze", "Unsqueeze", "Softmax", "LayerNormalization")


@dataclass(eq=False, slots=True)
class Decision:
    """A node with the layouts that it may take. The first candidate is the original."""

    node: Node
    space: Space
    roots: list[Value | None]
    """By slot: the inputs, and then the outputs."""
    candidates: list[Candidate]


class Export(NamedTuple):
    """An output of the model or of a subgraph, whose layout is fixed."""

    value: Value
    scope: Scope
    storage: Order


class Network:
    def __init__(
        self, graph: Graph, target: Target, rules: Rules, pinned: Iterable[Node], is_wary: bool, by_chip: bool = False
    ) -> None:
        """With `is_wary`, no layout cuts or merges the axes of a tensor that may be empty in two ways."""
        self.graph, self.target, self.limits = graph, target, limits_for(graph, target)
        self.prices = ChipPrices(graph, target, self.limits, rules) if by_chip else Prices(graph, target, self.limits)
        self.repertoire = Repertoire(rules, target, self.limits, is_wary)
        self.views = Views(graph)
        self.decisions: dict[Node, Decision] = {}
        """Only nodes that a Transpose can affect ever get one."""
        self.flow: nx.MultiDiGraph[Value | Node] = nx.MultiDiGraph()
        """An edge from each root to each node that reads it, keyed by the slot. Constants have no layout to pass on."""
        self.exports: dict[Value, list[Export]] = {}
        self.shared_weights: dict[Value, list[Node]] = {}
        """Those that several nodes read, some as they are stored. Each has the nodes that read it transposed."""
        self._pinned = {*pinned, *self.limits.kept}
        self._batch = batch_size(graph)
        self._spaces: dict[Likeness, Space] = {}
        self._spaces_by_look: dict[Hashable, Space] = {}
        self._operands: dict[Value | None, tuple[Value | None, Port | None]] = {}
        self._link()

    def _link(self) -> None:
        views, uses = self.views.by_value, dict[Value, list[tuple[Node, Order]]]()
        for node in self.graph.main.all_nodes():
            if node.outputs and node.outputs[0] in views:
                continue
            for slot, value in enumerate(node.inputs):
                if value:
                    root = views[value].root if value in views else value
                    if not root.weight:
                        self.flow.add_edge(root, node, slot)
                    elif root.weight.nbytes >= LARGE_WEIGHT_BYTES:
                        uses.setdefault(root, []).append((node, self.views[value].own_storage))
        for root, readers in uses.items():
            if len(readers) > 1 and any(storage == LOGICAL for _, storage in readers):
                self.shared_weights[root] = [node for node, storage in readers if storage != LOGICAL]
        for scope in self.graph.main.scopes():
            for value, _ in scope.outputs:
                view = self.views[value]
                self.exports.setdefault(view.root, []).append(Export(value, scope, view.own_storage))

    def decision(self, node: Node) -> Decision:
        if decision := self.decisions.get(node):
            return decision
        operands = [self._operands.get(value) or self._describe(value) for value in node.inputs + node.outputs]
        ports = tuple([port for _, port in operands])
        roots = [root for root, _ in operands]
        makers = tuple([r.producer.op_type for r in roots if r and r.producer]) if self.prices.is_the_chips else ()
        look = None if node in self._pinned else _look_of(node, ports, makers)
        if (space := self._spaces_by_look.get(look)) is None:
            space = self._space(node, ports, makers)
            if look:
                self._spaces_by_look[look] = space
        decision = self.decisions[node] = Decision(node, space, roots, [space.original])
        return decision

    def _space(self, node: Node, ports: tuple[Port | None, ...], makers: tuple[str, ...]) -> Space:
        is_free = node not in self._pinned and all(map(self.limits.support.reshapes, filter(None, node.outputs)))
        ways = self.repertoire.ways(node) if is_free else []
        ways = [way for way in ways if way[1] and self._can_move(node, way[1][0])]
        members = tuple((member.op_type, member.result.shape) for member in node.members)
        like = Likeness(node.op_type, tuple(ways), ports, len(node.inputs), members, makers)
        if like not in self._spaces:
            self._spaces[like] = Space(like, partial(self.prices.of_node, node), self.target, self.limits, self._batch)
        return self._spaces[like]

    def _describe(self, value: Value | None) -> tuple[Value | None, Port | None]:
        if value is None:
            return None, None
        root, perm, _ = view = self.views[value]
        is_shared = root in self.shared_weights
        port = Port(value.shape, perm, root.is_constant, view.quantised_axis, element_bytes(root.dtype), is_shared)
        return self._operands.setdefault(value, (root, port))

    def _can_move(self, node: Node, way: Signature) -> bool:
        labelled = [*zip(way.inputs, node.inputs, strict=False), *zip(way.outputs, node.outputs, strict=False)]
        return all(self.views.can_move(value) for labels, value in labelled if value and labels is not None)

    def maker(self, root: Value) -> tuple[Decision, int] | None:
        node = root.producer
        return (self.decision(node), len(node.inputs) + node.outputs.index(root)) if node else None

    def users(self, root: Value) -> list[tuple[Decision, int]]:
        """The readers to which the layout matters."""
        readers = cast("Mapping[Node, Iterable[int]]", self.flow.succ.get(root, {}))
        decisions = [(self.decision(node), slot) for node, slots in readers.items() for slot in slots]
        return [(decision, slot) for decision, slot in decisions if decision.space.original.storages[slot] is not None]


def _look_of(node: Node, ports: tuple[Port | None, ...], makers: tuple[str, ...]) -> Hashable:
    """All that rules and laws read of a common node, so that repeated layers ask them once. None for others."""
    if not (node.is_a(*_COMMON) or is_pointwise(node)):
        return None
    facts: list[Hashable] = [node.domain, node.op_type, node.attributes.key, len(node.inputs), ports, makers]
    for value in filter(None, node.inputs + node.outputs):
        maker, contents = value.producer, value.contents
        if maker and (maker.op_type == "DequantizeLinear" or (maker.op_type == "Transpose" and _is_special(maker))):
            return None
        known = contents is not None and (value.dtype not in INDICES or tuple(contents.flat))
        facts.append((value.dtype, value.varies, value.weight is None, known))
    return tuple(facts)


def _is_special(transpose: Node) -> bool:
    """Some laws look through a Transpose for a weight or a dequantiser."""
    return not transpose.result.varies or codes_behind(transpose.result) is not None
