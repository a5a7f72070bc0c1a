"""Writes a graph anew, node by node, and leaves the old one as it is."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from layoutopt.files import Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.tidying import drop_unread


class Edition:
    """It shares nodes and values with the old graph, so `Value.producer` means nothing in it: see `makers`."""

    def __init__(self, graph: Graph) -> None:
        old = graph.main
        self.scope = replace(
            old, inputs=list(old.inputs), outputs=list(old.outputs), initializers=dict(old.initializers), nodes=[]
        )
        self.graph = replace(graph, main=self.scope, annotations=dict(graph.annotations))
        self._taken = {value.name for scope in old.scopes() for value in scope.values()}
        self._taken.update(node.name for node in old.all_nodes())
        self._numbers = count()

    def name(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            name = f"{wish}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def like(self, value: Value, role: str) -> Value:
        name = self.name(f"{value.name}_{role}")
        return Value(name, self.scope, None, value.dtype, value.shape, varies=value.varies)

    def constant(self, data: Weight | np.generic, name: str) -> Value:
        weight = data if isinstance(data, Weight) else Weight.of(np.asarray(data))
        value = Value(self.name(name), self.scope, None, weight.dtype, weight.shape, weight)
        self.scope.initializers[value] = weight
        return value

    def add(
        self, op_type: str, inputs: Sequence[Value], result: Value, serves: Node | None, **attributes: Any
    ) -> Value:
        name, origins = self.name(f"{result.name}/{op_type}"), serves.origins if serves else ()
        settings = NO_ATTRIBUTES.replace(**attributes)
        self.scope.nodes.append(Node(op_type, [*inputs], self.scope, settings, "", name, [result], origins=origins))
        return result

    def finished(self) -> Graph:
        drop_unread(self.graph, constants_only=True)
        return self.graph


def makers(graph: Graph) -> dict[Value, Node]:
    return {value: node for node in graph.main.nodes for value in node.outputs if value}


def for_the_chip(graph: Graph) -> list[Node]:
    """A runtime works out constants beforehand, and keeps what has a subgraph on the CPU."""
    return [node for node in graph.main.nodes if not node.bodies and any(v and v.varies for v in node.outputs)]
