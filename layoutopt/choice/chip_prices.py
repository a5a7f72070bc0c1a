"""Prices Transposes, Reshapes and layouts by the chip's own cost, which also chooses among the laws.

The solver needs a sum over nodes and tensors. So each is built by itself on stand-ins, and priced with one reader.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.choice.prices import Charge, Prices
from layoutopt.choice.views import Views
from layoutopt.engine import Sketch, composites
from layoutopt.engine.change import UNBUILDABLE
from layoutopt.engine.forms import Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.engine.proofs import known_shape, proven
from layoutopt.graph.model import RESHAPES, Graph, Node, Value
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.parameters import ParameterEditor
from layoutopt.rules.registry import Rules
from layoutopt.targets.target import Target


class ChipPrices(Prices):
    """In the chip's own unit."""

    is_the_chips = True

    def __init__(self, graph: Graph, target: Target, limits: Limits, rules: Rules) -> None:
        super().__init__(graph, target, limits)
        self._rules = rules
        self._as_they_are: dict[Node, float] = {}
        self._moves: dict[tuple[Shape | None, Order, Order], float] = {}

    def of_written(self, views: Views) -> int:
        written = (views[node.result] for node in views.transposes())
        return sum(self._transpose(view.root, LOGICAL, view.own_storage, True) for view in written)

    def of_node(
        self, node: Node, own: Frame | None, frame: Frame, layout: Layout, law: LayoutLaw | None
    ) -> Charge | None:
        """Only a law may promise a gain: a kernel that seems faster in some layout is mostly an error of the cost."""
        try:
            if node not in self._as_they_are:
                self._as_they_are[node] = self._cost(partial(_repeated, node))
            cost = self._cost(lambda op: _StandIn(node, frame, layout, op, self._limits).written(law))
        except UNBUILDABLE:
            return None
        more = round(cost - self._as_they_are[node])
        return Charge(more, 0) if law else Charge(0, max(0, more))

    def _transpose(self, root: Value, source: Order, goal: Order, is_written: bool) -> int:
        def moved(op: Sketch) -> Value:
            start, end = (orders.stored_shape(order, known_shape(root)) or () for order in (source, goal))
            shape, perm = orders.route(start, source, goal, end, self._limits.max_rank)
            return op.transpose(_behind("Neg", replace(root, producer=None), shape), perm)

        if (key := (root.shape, source, goal)) not in self._moves:
            self._moves[key] = self._cost(moved) if source != goal and orders.move(source, goal) else 0
        return max(1, round(self._moves[key] * root.scope.runs))

    def _cost(self, build: Callable[[Sketch], Value]) -> float:
        """A move shows in what the reader spends more than it would on a tensor that is at hand."""
        op = Sketch(self._graph, self._rules, self._graph.main)
        result = build(op)
        at_hand = _behind("Neg", replace(result, producer=None), result.shape)
        reader, plain_reader = (proven(_behind("Neg", value, result.shape).producer) for value in (result, at_hand))
        return self._target.cost([*op.nodes, reader]) - self._target.cost([plain_reader])


class _StandIn(Emitter):
    """Writes a node on operands that have the right shapes and makers, and whose elements mean nothing."""

    builder: Sketch

    def written(self, law: LayoutLaw | None) -> Value:
        if law or self.frame.signature.shapes:
            made = law.emit(self) if law else self.pass_through()
            return made if isinstance(made, Value) else proven(made[0])
        inputs = [value and self.operand(slot) for slot, value in enumerate(self.node.inputs)]
        editor = ParameterEditor(self.node, inputs, self.frame, self.layout, self.builder)
        return self.builder.twin(self.node, editor.inputs, editor.attributes)[0]

    def weight(self, slot: int, layout: Layout, shape: Shape) -> Value:
        return self._input(slot, shape)

    def adopt(self, result: Value) -> Value:
        return result

    def repeat(self, inputs: Sequence[Value | None], shape: Shape, **changes: Any) -> list[Value | None]:
        return [self.builder.like(self.node, *inputs, **changes)]

    def pass_through(self) -> Value:
        ends = {0: self.node.operand(), self.frame.first_output: self.node.result}
        old, new = (orders.stored_shape(self.frame.order(s, self.layout), known_shape(ends[s])) for s in ends)
        return _behind("Reshape", self._input(0, old), new)

    def _input(self, slot: int, shape: Shape | None) -> Value:
        return _like(self.node.operand(slot), shape, self.builder)


def _repeated(node: Node, op: Sketch) -> Value:
    members = node.members if node.domain == composites.DOMAIN else [node]
    return op.repeat(members, {value: _like(value, value.shape, op) for value in node.inputs if value})[node.result]


def _like(value: Value, shape: Shape | None, op: Sketch) -> Value:
    if value.is_constant:
        return value if shape == value.shape else op.derived(value, lambda array: array, fixed(shape or ()))
    maker = value.producer
    while maker and maker.is_a("Transpose", *RESHAPES):
        maker = maker.operand().producer
    return replace(value, producer=maker, shape=shape, contents=None)


def _behind(op_type: str, value: Value, shape: Shape | None) -> Value:
    """The result of a node that is only priced, so that its shape is whatever is said."""
    result = Node(op_type, [value], value.scope).add_output(value.name, value.dtype, shape)
    result.varies = value.varies
    return result
