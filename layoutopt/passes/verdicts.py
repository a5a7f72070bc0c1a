"""What the cost chose at a node, kept for every node whose surroundings are the same, as in repeated layers.

A verdict only says which law to try. That law still proves itself there, so a wrong guess costs speed and nothing else.
"""

from collections.abc import Iterable

from layoutopt.engine import Law, Stage
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value

_STEPS_UP, _STEPS_DOWN = 8, 3
_FEW = 1


class Verdicts:
    def __init__(self) -> None:
        self.known: dict[int, list[Law]] = {}
        """By place, the one law that won, with its one alternative, or none."""
        self._above: dict[tuple[Value | None, int], int] = {}
        self._looks: dict[Node, int] = {}

    def forget(self, nodes: Iterable[Node] | None = None) -> None:
        """What was seen of the graph, after a change to these nodes or to any."""
        self._above.clear()
        for node in list(self._looks) if nodes is None else nodes:
            self._looks.pop(node, None)

    def place_of(self, stage: Stage, node: Node, index: Index) -> int:
        above = (self._up(value, _STEPS_UP, index) for value in node.inputs)
        return hash((stage, *above, self._down(node, _STEPS_DOWN, index)))

    def _up(self, value: Value | None, steps: int, index: Index) -> int:
        if not (value and value.producer and value.varies and steps):
            return 0
        if (found := self._above.get((value, steps))) is None:
            operands = [self._up(each, steps - 1, index) for each in value.producer.inputs]
            found = self._above[value, steps] = hash((self._look(value.producer), len(index.readers[value]), *operands))
        return found

    def _down(self, node: Node, steps: int, index: Index) -> int:
        readers = [reader for value in node.outputs if value for reader in index.readers[value]] if steps else ()
        return hash((self._look(node), *sorted([self._down(reader, steps - 1, index) for reader in readers])))

    def _look(self, node: Node) -> int:
        if (found := self._looks.get(node)) is None:
            tensors = [value and (value.shape, value.varies, _few(value)) for value in node.inputs + node.outputs]
            found = self._looks[node] = hash((node.op_type, node.attributes.key, *tensors))
        return found


def _few(value: Value) -> bytes | None:
    """An exponent, a factor, or where a Slice starts."""
    numbers = value.numbers
    return numbers.tobytes() if numbers is not None and numbers.size <= _FEW else None
