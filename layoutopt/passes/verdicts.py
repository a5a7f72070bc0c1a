"""What the cost chose at a node, kept for every node whose surroundings are the same, as in repeated layers.

A verdict only says which law to try. That law still proves itself there, so a wrong guess costs speed and nothing else.
"""

from layoutopt.engine import Law, Stage
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value

_STEPS_UP, _STEPS_DOWN = 8, 3


class Verdicts:
    def __init__(self) -> None:
        self._known: dict[tuple[Stage, int], dict[int, Law | None]] = {}
        self._above: dict[tuple[Value | None, int], int] = {}

    def forget_the_graph(self) -> None:
        self._above.clear()

    def recall(self, stage: Stage, node: Node, index: Index) -> list[Law] | None:
        """The one law that won, with its one alternative, or none. None if no such node was priced yet."""
        known = self._known.get((stage, _look(node)))
        if not known or (place := self._place(node, index)) not in known:
            return None
        return list(filter(None, [known[place]]))

    def keep(self, stage: Stage, node: Node, index: Index, winner: Law | None) -> None:
        self._known.setdefault((stage, _look(node)), {})[self._place(node, index)] = winner

    def _place(self, node: Node, index: Index) -> int:
        return hash((*(self._up(value, _STEPS_UP, index) for value in node.inputs), _down(node, _STEPS_DOWN, index)))

    def _up(self, value: Value | None, steps: int, index: Index) -> int:
        if not (value and value.producer and value.varies and steps):
            return 0
        if (value, steps) not in self._above:
            operands = (self._up(each, steps - 1, index) for each in value.producer.inputs)
            self._above[value, steps] = hash((_look(value.producer), len(index.readers[value]), *operands))
        return self._above[value, steps]


def _down(node: Node, steps: int, index: Index) -> int:
    readers = (reader for value in node.outputs if value and steps for reader in index.readers[value])
    return hash((_look(node), *sorted(_down(reader, steps - 1, index) for reader in readers)))


def _look(node: Node) -> int:
    return hash((node.op_type, node.attributes.key, *[value and value.shape for value in node.inputs + node.outputs]))
