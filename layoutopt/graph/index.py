"""Who reads each value, and which nodes there are of each type."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from layoutopt.graph.model import Graph, Node, Value


class Index:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.exported = {value for scope in graph.main.scopes() for value, _ in scope.outputs}
        self._by_type: defaultdict[str, list[Node]] = defaultdict(list)
        for node in graph.main.all_nodes():
            self._by_type[node.op_type].append(node)

    def nodes(self, op_types: Iterable[str]) -> list[Node]:
        """Of any domain."""
        return [node for op_type in op_types for node in self._by_type.get(op_type, ())]

    @cached_property
    def readers(self) -> defaultdict[Value | None, list[Node]]:
        """A node is listed once for each time that it reads the value."""
        readers: defaultdict[Value | None, list[Node]] = defaultdict(list)
        for node in self.graph.main.all_nodes():
            for value in node.inputs:
                readers[value].append(node)
        return readers

    def only_reader(self, value: Value) -> Node | None:
        """None if the value has several readers, or leaves its graph."""
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 and value not in self.exported else None

    def data_readers(self, value: Value) -> list[Node | None]:
        """Those that look at more than its sizes. None stands for the world outside its graph."""
        readers: list[Node | None] = [node for node in self.readers[value] if not node.is_a("Shape", "Size")]
        return readers + [None] * (value in self.exported)

    def is_closed(self, nodes: Iterable[Node], results: Iterable[Value]) -> bool:
        """Whether nothing but these results is seen outside the group."""
        group = set(nodes)
        inner = {value for node in group for value in node.outputs if value}.difference(results)
        return self.exported.isdisjoint(inner) and all(group.issuperset(self.readers[value]) for value in inner)
