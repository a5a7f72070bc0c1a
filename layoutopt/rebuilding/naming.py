"""Names for the tensors of the new graph."""

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.choice.views import View, Views
from layoutopt.graph.model import Node, Value


class Names:
    """A tensor that the original has too, in the same layout, gets the original's name. Any other gets a mark."""

    def __init__(self, views: Views) -> None:
        self._twins: dict[tuple[Value, Node | None, Order, Shape | None], Value] = {}
        for value, view in views.by_value.items():
            self._twins.setdefault((view.root, view.dequantiser, view.own_storage, value.shape), value)

    def tensor(self, view: View, storage: Order, shape: Shape | None) -> str:
        root = view.root
        if view.dequantiser is None and storage == LOGICAL and shape == root.shape:
            return root.name
        if twin := self._twins.get((root, view.dequantiser, storage, shape)):
            return twin.name
        if view.dequantiser is None:
            return _marked(root.name, storage, root, shape)
        name = view.dequantiser.result.name
        return _marked(name, storage, root, shape) if view.dequantiser.operand() is root else marked(name)

    def transpose_node(self, root: Value, storage: Order, shape: Shape) -> Node | None:
        """The original's Transpose that gives the same tensor."""
        twin = self._twins.get((root, None, storage, shape))
        return twin.producer if twin and twin.producer and twin.producer.is_a("Transpose") else None


def _marked(name: str, storage: Order, root: Value, shape: Shape | None) -> str:
    if (vector := orders.to_vector(storage, root.shape or ())) is not None:
        return marked(name, orders.place_units(vector, root.shape or (), shape or ()) or vector)
    move = orders.move(LOGICAL, storage)
    factors = move and fixed(move.shape)
    return marked(name, move.perm, factors) if move and factors else marked(name)
