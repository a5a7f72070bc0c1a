"""What a change is expected to gain, by the target's one cost."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from layoutopt.engine import RESHAPES
from layoutopt.engine.change import Change
from layoutopt.graph.model import Node, Value
from layoutopt.rules.registry import is_pointwise
from layoutopt.targets.target import Target

_MARGIN = 0.04
"""The share of the replaced nodes' cost that a change must save, as the cost is only a model."""
_PER_NEW_BYTE = 0.02
"""The file may grow, but each megabyte has to save 20,000 cycles."""
_POINTWISE_STEPS = 4


def gain_of(change: Change, target: Target) -> float:
    """The readers count too, as they pay for the moves before them, and may fuse with their operand's maker."""
    readers = _readers(change)
    results = [v for v in (*change.equals, *(v for n in readers for v in n.outputs if v)) if v in change.index.exported]
    before = target.cost([*change.removed, *readers], results)
    with _supposed(change):
        after = target.cost([*change.added, *readers], results)
    if not target.has_cost or after >= before:
        return before - after
    return before - after - _MARGIN * target.cost(_replaced(change)) - _PER_NEW_BYTE * _growth(change)


def _replaced(change: Change) -> list[Node]:
    """A node that comes back with other numbers in its weight costs what it did, whatever the model's error."""

    def work(node: Node) -> tuple[object, ...]:
        return node.op_type, node.attributes.key, *(value and value.shape for value in (*node.inputs, *node.outputs))

    again = set(map(work, change.added))
    return [node for node in change.removed if work(node) not in again]


def _readers(change: Change) -> list[Node]:
    found: dict[Node, None] = {}
    pending: list[tuple[Value | None, int]] = [(value, _POINTWISE_STEPS) for value in change.equals]
    for value, steps in pending:
        for node in change.index.readers[value] if value else ():
            if node not in found and node not in change.removed:
                found[node], is_move = None, node.is_a("Transpose", "Identity", *RESHAPES)
                if is_move or (steps and (is_pointwise(node) or node.is_a("Split", "Slice"))):
                    pending += [(result, steps - (not is_move)) for result in node.outputs]
    return list(found)


@contextmanager
def _supposed(change: Change) -> Iterator[None]:
    """For a moment, each old value is a copy of its new one."""
    makers = {old: old.producer for old in change.equals}
    for old, new in change.equals.items():
        old.producer = Node("Identity", [new], old.scope, outputs=[old])
    try:
        yield
    finally:
        for old, maker in makers.items():
            old.producer = maker


def _growth(change: Change) -> int:
    def stored(nodes: Iterable[Node]) -> set[Value]:
        return {value for node in nodes for value in node.inputs if value and value.weight}

    old, new = stored(change.removed), stored(change.added)
    freed = [value for value in old - new if all(node in change.removed for node in change.index.readers[value])]
    added = [value for value in new - old if not change.index.readers.get(value)]
    return max(0, sum(v.weight.nbytes for v in added if v.weight) - sum(v.weight.nbytes for v in freed if v.weight))
