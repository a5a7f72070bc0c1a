"""What Transposes and layouts cost where no chip says so: bytes, and what a kernel loses by the target's table."""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.algebra.sizes import Shape
from layoutopt.choice.kernel_costs import kernel_time, transpose_bytes
from layoutopt.choice.repertoire import cost_of
from layoutopt.choice.views import Views
from layoutopt.engine import composites
from layoutopt.engine.forms import Limits
from layoutopt.engine.layout_law import LayoutLaw
from layoutopt.graph.dtypes import element_bytes, sample_bytes
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.quantisation import codes_behind
from layoutopt.rules.frames import Frame, Layout
from layoutopt.solver import FORBIDDEN
from layoutopt.targets.target import Target

Table: TypeAlias = tuple[tuple[float, ...], ...]


class Charge(NamedTuple):
    """What a node costs more than as it is."""

    price: int
    slowdown: int
    """The part that is the kernel's, and that Transposes elsewhere may pay for."""


def bytes_moved(graph: Graph, transposes: Iterable[Node] | None = None) -> dict[Node, int]:
    """What each Transpose writes in one run. Between DequantizeLinear and QuantizeLinear, it moves the integers."""
    nodes = list(graph.main.all_nodes())
    if transposes is None:
        transposes = [node for node in nodes if node.is_a("Transpose") and node.input(0) and any(node.outputs[:1])]
    moved = {node: node.result for node in transposes}
    dequantised = {
        node: maker for node in moved if (maker := node.operand().producer) and maker.is_a("DequantizeLinear")
    }
    if dequantised:
        read_as_real = {value for node in nodes if node.op_type != "QuantizeLinear" for value in node.inputs}
        read_as_real.update(value for scope in graph.main.scopes() for value, _ in scope.outputs)
        moved |= {node: maker.operand() for node, maker in dequantised.items() if node.result not in read_as_real}
    return {node: sample_bytes(value) * node.scope.runs for node, value in moved.items()}


class Prices:
    """In the bytes that could be transposed in the same time."""

    is_the_chips = False
    """If so, time is all that counts, and a node's price depends on the operators that make its operands."""

    def __init__(self, graph: Graph, target: Target, limits: Limits) -> None:
        self._graph, self._target, self._limits = graph, target, limits
        self._tables: dict[tuple[Shape | None, int, int, tuple[Order, ...], frozenset[Order]], Table] = {}

    def of_written(self, views: Views) -> int:
        """Of the Transposes that the model has."""
        return sum(map(self._with_charge, bytes_moved(self._graph, views.transposes()).values()))

    def table(self, root: Value, storages: tuple[Order, ...], original: frozenset[Order]) -> Table:
        """From each storage to each other. `original` are those that the model makes today."""
        key = root.shape, root.dtype, root.scope.runs, storages, original
        if key not in self._tables:
            self._tables[key] = tuple(tuple(self._between(root, a, b, original) for b in storages) for a in storages)
        return self._tables[key]

    def of_node(
        self, node: Node, own: Frame | None, frame: Frame, layout: Layout, law: LayoutLaw | None
    ) -> Charge | None:
        """None if there is no telling, which rules the layout out."""
        costs = self._target.all_costs
        lost = kernel_time(frame, layout, costs) - (kernel_time(own, own.own_layout, costs) if own else 0)
        # Among quantised operators onnxruntime picks layouts itself, so ours count only at the integers' size.
        data = [node.operand(slot) for slot in frame.operands if slot < frame.first_output]
        width = max((element_bytes((codes_behind(value) or value).dtype) for value in data), default=0)
        slowdown = max(0, round(width * lost - costs.number("negligible_bytes")))
        if not (law and node.outputs[0]):
            return Charge(0, slowdown)
        members = node.members if node.domain == composites.DOMAIN else ()  # a call's wrappers cost nothing
        hidden = sum(self._with_charge(sample_bytes(member.result)) for member in members if member.is_a("Transpose"))
        return Charge(round(cost_of(law, self._target) * sample_bytes(node.result)) - hidden, slowdown)

    def _between(self, root: Value, source: Order, goal: Order, original: frozenset[Order]) -> float:
        if source == goal:
            return 0
        is_written, move = source == LOGICAL and goal in original, orders.move(source, goal)
        is_legal = move and len(move.shape) <= self._limits.max_rank and "Transpose" not in self._target.forbidden
        return self._transpose(root, source, goal, is_written) if is_written or is_legal else FORBIDDEN

    def _transpose(self, root: Value, source: Order, goal: Order, is_written: bool) -> int:
        size, move = sample_bytes(root) * root.scope.runs, None if is_written else orders.move(source, goal)
        return self._with_charge(transpose_bytes(move, size, self._target.all_costs) if move else size)

    def _with_charge(self, size: int) -> int:
        """With no charge and no bytes, a Transpose is still better gone."""
        return max(1, size + self._target.transpose_charge)
