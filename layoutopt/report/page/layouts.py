"""What to call each tensor's layout: NCHW and the like where its axes have a meaning, else how it was changed."""

from collections import defaultdict, deque
from collections.abc import Container, Iterator, Mapping
from functools import reduce

from layoutopt.algebra import orders
from layoutopt.algebra.marks import read_mark
from layoutopt.algebra.orders import PermuteVector
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import SPATIAL_OPERATORS
from layoutopt.domains.ops.builders import DOMAIN as OUR_OPERATORS
from layoutopt.graph.model import Graph, Node, Value

UNCHANGED = "as in the original"
REGROUPED = "in another order"

_SPACE = {3: "W", 4: "HW", 5: "DHW"}
_REGROUPING = ("Reshape", "Einsum", "GatherND", "NonZero", "If", "Loop", "Scan")


def change_of(name: str, original_names: Container[str], boundary: Mapping[str, PermuteVector | None]) -> str:
    """How a tensor of the optimised graph is stored, next to the original's."""
    vectors = []
    while name not in original_names:
        mark = read_mark(name)
        if mark is None or mark.permute_vector is None or mark.factors:
            return REGROUPED
        name = mark.original
        vectors.append(mark.permute_vector)
    if not vectors:
        vectors.append(boundary.get(name) or ())
    if any(sorted(vector) != list(range(len(vectors[0]))) for vector in vectors):
        return REGROUPED
    total = reduce(orders.compose, reversed(vectors))
    return UNCHANGED if total == orders.identity(len(total)) else f"permuted {list(total)}"


def perm_of(transpose: Node) -> PermuteVector:
    return tuple(transpose.attributes.get("perm", reversed(range(_rank(transpose.input(0))))))


def axis_letters(graph: Graph) -> dict[Value, str]:
    """Spreads from the spatial operators, nearest first, through the nodes that keep the meaning of each axis."""
    letters: dict[Value, str] = {}
    neighbours: dict[Value, list[tuple[Value, PermuteVector]]] = defaultdict(list)
    for node in graph.main.all_nodes():
        if node.domain == CHANNELS_LAST or node.is_a(*SPATIAL_OPERATORS):
            for image in filter(None, node.inputs[:1] + node.outputs[:1]):
                if space := _SPACE.get(_rank(image)):
                    letters[image] = f"N{space}C" if node.domain else f"NC{space}"
            continue
        for operand, result, vector in _links(node):
            neighbours[operand].append((result, vector))
            neighbours[result].append((operand, orders.invert(vector)))
    queue = deque(letters)
    while queue:
        known = queue.popleft()
        for value, vector in neighbours[known]:
            if value not in letters:
                letters[value] = "".join(letters[known][axis] for axis in vector)
                queue.append(value)
    return letters


def _links(node: Node) -> Iterator[tuple[Value, Value, PermuteVector]]:
    """Pairs of an operand and a result, whose axes are the operand's in this order."""
    if node.domain not in ("", OUR_OPERATORS) or node.is_a(*_REGROUPING):
        return
    operands = [value for value in node.inputs if value and not value.is_constant]
    if node.is_a("MatMul") and len(operands) > 1:
        return
    for result in filter(None, node.outputs):
        vector = perm_of(node) if node.is_a("Transpose") else orders.identity(_rank(result))
        yield from ((operand, result, vector) for operand in operands if _rank(operand) == len(vector))


def _rank(value: Value | None) -> int:
    return len(value.shape or ()) if value else 0
