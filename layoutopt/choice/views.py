"""A Transpose is no operation: its result is a view of its operand, and whoever reads it reads the operand."""

from typing import NamedTuple

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order, PermuteVector
from layoutopt.graph.dtypes import has_array_type, movable_types
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.quantisation import has_axis, is_per_tensor, round_trip_parameters
from layoutopt.rules.registry import is_understood
from layoutopt.shapes.checks import is_permutation


class View(NamedTuple):
    """`dequantiser(root).transpose(perm)`, where either step may be missing.

    A DequantizeLinear is part of the view because it can be repeated for each layout at no cost. So Transposes land on
    the integers, where they are smallest, and never between it and the operator that it is fused with.
    """

    root: Value
    perm: PermuteVector | None = None
    dequantiser: Node | None = None

    @property
    def own_storage(self) -> Order:
        """How the root is stored in the view as the original has it."""
        return orders.from_vector(self.perm, self.root.shape) if self.perm and self.root.shape else LOGICAL

    @property
    def quantised_axis(self) -> int | None:
        """The root's axis that has a scale per element."""
        if self.dequantiser is None or is_per_tensor(self.dequantiser):
            return None
        return int(self.dequantiser.attributes.get("axis", 1)) % len(self.root.shape or ())


class Views:
    def __init__(self, graph: Graph) -> None:
        self.by_value: dict[Value, View] = {}
        self._opset = graph.opset
        self._movable = movable_types(graph.opset)
        readers = {
            "Transpose": self._transposed,
            "DequantizeLinear": self._dequantised,
            "QuantizeLinear": self._requantised,
        }
        kinds = [op_type for op_type in readers if is_understood(op_type, graph.opset)]
        for node in graph.main.all_nodes():
            if node.is_a(*kinds) and self._is_plain(node) and (view := readers[node.op_type](node)):
                self.by_value[node.result] = view

    def __getitem__(self, value: Value) -> View:
        return self.by_value.get(value) or View(value)

    def transposes(self) -> list[Node]:
        """Those that became views."""
        return [node for value in self.by_value if (node := value.producer) and node.op_type == "Transpose"]

    def can_move(self, value: Value) -> bool:
        is_movable = value.dtype in self._movable or (value.weight is not None and has_array_type(value.dtype))
        return value.shape is not None and 0 not in value.shape and is_movable

    def _is_plain(self, node: Node) -> bool:
        data = node.input(0)
        has_result = len(node.outputs) == 1 and node.outputs[0] is not None and node.result.shape is not None
        return has_result and data is not None and self.can_move(data)

    def _transposed(self, node: Node) -> View | None:
        view, rank = self[node.operand()], len(node.operand().shape or ())
        perm = node.attributes.get("perm", list(reversed(range(rank))))
        if not is_permutation(perm) or len(perm) != rank:
            return None
        total = orders.compose(view.perm or orders.identity(rank), perm)
        return view._replace(perm=None if total == orders.identity(rank) else total)

    def _dequantised(self, node: Node) -> View | None:
        view, parameters = self[node.operand()], list(filter(None, node.inputs[1:]))
        if view.dequantiser or not parameters or not all(value.weight for value in parameters):
            return None
        is_weight = view.root.weight and view.perm is None and not node.attributes.get("block_size")
        is_per_axis = has_axis(node, self._opset) and len(node.operand(1).shape or ()) == 1
        is_per_axis_weight = is_weight and view.root.shape and is_per_axis
        return view._replace(dequantiser=node) if is_per_tensor(node) or is_per_axis_weight else None

    def _requantised(self, node: Node) -> View | None:
        """DequantizeLinear, Transpose, QuantizeLinear is how a quantised model spells a Transpose of integers."""
        view, producer = self[node.operand()], node.operand().producer
        if not (view.dequantiser and producer and producer.is_a("Transpose") and node.result.dtype == view.root.dtype):
            return None
        parameters = round_trip_parameters(view.dequantiser)
        return view._replace(dequantiser=None) if parameters and parameters == round_trip_parameters(node) else None
