"""The graph without its Transposes: which node makes each tensor, and which ones read it, through any view."""

from dataclasses import dataclass
from typing import NamedTuple

from layoutopt.algebra.orders import Order
from layoutopt.choice.candidates import Candidate, Limits, Port, Space
from layoutopt.choice.shuffles import find_shuffles
from layoutopt.choice.views import Views
from layoutopt.graph.dtypes import element_bytes
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.rules.registry import signatures
from layoutopt.rules.signature import Signature
from layoutopt.targets.target import Target


@dataclass(eq=False, slots=True)
class Site:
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
    form: Order


class Network:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph = graph
        self.views = Views(graph)
        self.shuffles = find_shuffles(graph, target)
        self.sites: dict[Node, Site] = {}
        """Only nodes that a Transpose can affect ever get one."""
        self.readers: dict[Value, list[tuple[Node, int]]] = {}
        self.exports: dict[Value, list[Export]] = {}
        self._spaces: dict[tuple[str, tuple[Signature, ...], tuple[Port | None, ...], int], Space] = {}
        self._link()
        self.limits = self._limits(target)

    def _link(self) -> None:
        views = self.views.by_value
        for node in self.graph.main.all_nodes():
            if node.outputs and node.outputs[0] in views:
                continue
            for slot, value in enumerate(node.inputs):
                if value:
                    self.readers.setdefault(views[value].root if value in views else value, []).append((node, slot))
        for scope in self.graph.main.scopes():
            for value, _ in scope.outputs:
                view = self.views[value]
                self.exports.setdefault(view.root, []).append(Export(value, scope, view.own_form))

    def _limits(self, target: Target) -> Limits:
        """A compiler that takes the model may still refuse a rank higher than any in it."""
        highest = max((len(value.shape or ()) for value in [*self.readers, *self.exports]), default=0)
        first = next((value.shape[0] for value, _ in self.graph.main.inputs if value.shape and not value.weight), 1)
        return Limits(target, min(highest, target.max_rank or highest), None if first == 1 else first)

    def site(self, node: Node) -> Site:
        if site := self.sites.get(node):
            return site
        operands = node.inputs + node.outputs
        views = [value and self.views[value] for value in operands]
        ways = tuple(signatures(node, self.graph.opset))
        if ways and not self._can_move(node, ways[0]):
            ways = ()
        ports = tuple(
            [
                Port(value.shape, view.perm, view.root.is_constant, view.quantised_axis, element_bytes(view.root.dtype))
                if value and view
                else None
                for value, view in zip(operands, views, strict=True)
            ]
        )
        key = (node.op_type, ways, ports, len(node.inputs))
        space = self._spaces.get(key) or self._spaces.setdefault(key, Space(*key, self.limits))
        site = self.sites[node] = Site(node, space, [view and view.root for view in views], [space.original])
        return site

    def _can_move(self, node: Node, way: Signature) -> bool:
        labelled = [*zip(way.inputs, node.inputs, strict=False), *zip(way.outputs, node.outputs, strict=False)]
        return all(self.views.can_move(value) for labels, value in labelled if value and labels is not None)

    def maker(self, root: Value) -> tuple[Site, int] | None:
        node = root.producer
        return (self.site(node), len(node.inputs) + node.outputs.index(root)) if node else None

    def users(self, root: Value) -> list[tuple[Site, int]]:
        """The readers to which the layout matters."""
        sites = [(self.site(node), slot) for node, slot in self.readers.get(root, ())]
        return [(site, slot) for site, slot in sites if site.space.original.forms[slot] is not None]
