"""What Transposes cost: those that the model has, and those that it might get."""

from collections.abc import Iterable
from functools import lru_cache

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.kernel_costs import transpose_bytes
from layoutopt.graph.dtypes import sample_bytes
from layoutopt.graph.model import Graph, Node
from layoutopt.solver import FORBIDDEN
from layoutopt.targets.target import Target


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


def transpose_price(size: int, target: Target) -> int:
    """With no charge and no bytes, a Transpose is still better gone."""
    return max(1, size + target.transpose_charge)


@lru_cache(maxsize=4096)
def prices(
    size: int, storages: tuple[Order, ...], original: frozenset[Order], target: Target, max_rank: int
) -> tuple[tuple[float, ...], ...]:
    """The price of going from each storage to each other. `original` are the storages that the model makes today."""

    def price(source: Order, goal: Order) -> float:
        if source == goal:
            return 0
        if source == LOGICAL and goal in original:
            return transpose_price(size, target)
        move = orders.move(source, goal)
        if move is None or len(move.shape) > max_rank or "Transpose" in target.forbidden:
            return FORBIDDEN
        return transpose_price(transpose_bytes(move, size, target.all_costs), target)

    return tuple(tuple(price(source, goal) for goal in storages) for source in storages)
