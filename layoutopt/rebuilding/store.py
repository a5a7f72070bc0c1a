"""Hands out the original's tensors in any layout, and makes each layout once, when it is first asked for."""

from collections.abc import Iterable

import numpy as np

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Factor, Order
from layoutopt.algebra.sizes import Shape, fixed, product
from layoutopt.choice.plan import Plan
from layoutopt.choice.views import View
from layoutopt.files import Weight
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Node, Scope, Value
from layoutopt.rebuilding.conversions import Conversions
from layoutopt.rebuilding.naming import Names
from layoutopt.rebuilding.runtime_sizes import RuntimeSizes


class Store:
    """Arguments are values of the old graph, and results are values of the new one."""

    def __init__(self, plan: Plan, builder: Builder) -> None:
        self.views = plan.network.views
        self.names = Names(self.views)
        self.sizes = RuntimeSizes(builder)
        self.scopes: dict[Scope, Scope] = {}
        self._plan, self._builder = plan, builder
        self._conversions = Conversions(plan.network, builder, self.sizes, self.names)
        self._made: dict[Value, tuple[Order, Value]] = {}
        self._converted: dict[tuple[Value, Order], Value] = {}
        self._derived: dict[tuple[Value | Node, Order, Shape | None], Value] = {}

    def put(self, root: Value, storage: Order, value: Value) -> None:
        self._made[root] = (storage, value)
        self.sizes.learn(value, root.contents if storage == LOGICAL else None)

    def untouched(self, value: Value) -> Value | None:
        """The tensor, if it was made just as the original made it."""
        storage, made = self._made.get(value, (None, None))
        return made if storage == LOGICAL and made and made.shape == value.shape else None

    def original(self, value: Value) -> Value:
        return self.untouched(value) or self.get(value, self.views[value].own_storage, value.shape)

    def at_hand(self, value: Value, storage: Order) -> Shape | None:
        """The shape in which the value's root can be had in this storage at no cost."""
        root = self.views[value].root
        made_storage, made = self._made[root]
        found = made if made_storage == storage else self._converted.get((root, storage))
        return found.shape if found else None

    def in_any_layout(self, value: Value) -> Value:
        return self.get(value, self._made[self.views[value].root][0], None)

    def get(self, value: Value, storage: Order, shape: Shape | None) -> Value:
        """The value with its root stored in this storage. Without a shape, any will do."""
        view = self.views[value]
        if view.dequantiser:
            return self._dequantised(view, view.dequantiser, storage, shape)
        return self._root(view.root, storage, shape)

    def _root(self, root: Value, storage: Order, shape: Shape | None) -> Value:
        made_storage, value = self._made[root]
        if root.is_constant and (storage != LOGICAL or shape not in (None, root.shape)):
            return self._constant(root, storage, _natural(root, storage) if shape is None else shape)
        if storage != made_storage:
            if (root, storage) not in self._converted:
                with self._builder.within(self.scopes[self._home(root, storage)]):
                    self._converted[root, storage] = self._conversions.convert(
                        root, value, made_storage, storage, shape
                    )
            value = self._converted[root, storage]
        return value if shape is None else self._conversions.reshape(root, storage, value, shape)

    def _constant(self, root: Value, storage: Order, shape: Shape) -> Value:
        key = (root, storage, shape)
        if key not in self._derived:
            weight = root.weight or Weight.of(np.asarray(root.numbers))
            factors, perm = (storage and orders.move(LOGICAL, storage)) or ((weight.size,), (0,))
            moved = weight.moved(_numbers(factors), perm, _numbers(shape))
            with self._builder.within(self.scopes[root.scope]):
                self._derived[key] = self._builder.weight(self.names.tensor(View(root), storage, shape), moved)
        return self._derived[key]

    def _home(self, root: Value, storage: Order) -> Scope:
        """The innermost scope around all who need this storage, but outside any loop that the root is outside of."""
        if self._builder.scope is self.scopes[root.scope]:
            return root.scope
        network, changes = self._plan.network, self._plan.changes
        scopes = [export.scope for export in network.exports.get(root, ()) if export.storage == storage]
        for decision, slot in network.users(root):
            if changes.get(decision.node, decision.space.original).storages[slot] == storage:
                scopes.append(decision.node.scope)
        home = root.scope
        for nested in list(zip(*(scope.lineage()[::-1] for scope in scopes), strict=False))[len(home.lineage()) :]:
            if len(set(nested)) > 1 or nested[0].is_loop:
                break
            home = nested[0]
        return home

    def _dequantised(self, view: View, node: Node, storage: Order, shape: Shape | None) -> Value:
        root, axis = view.root, view.quantised_axis
        if shape is None:
            shape = self.at_hand(root, storage) or _natural(root, storage)
        key = (node, storage, shape)
        if key in self._derived:
            return self._derived[key]
        attributes, along = node.attributes, LOGICAL
        if axis is not None and (storage != LOGICAL or shape != root.shape):
            position, along = _scaled_axis(storage, root.shape or (), axis, shape)
            if position is None:
                natural = self._dequantised(view, node, storage, _natural(root, storage))
                with self._builder.within(natural.scope):
                    return self.sizes.reshape(natural, shape)
            attributes = attributes.replace(axis=position)
        codes = self._root(root, storage, shape)
        parameters = [value and self._root(value, along, value.shape) for value in node.inputs[1:]]
        scope = _innermost([codes.scope, self.scopes[node.scope]])
        copy = node.like([codes, *parameters], scope, attributes)
        scope.nodes.append(copy)
        self._derived[key] = copy.add_output(self.names.tensor(view, storage, shape), node.result.dtype, shape)
        return self._derived[key]


def _numbers(shape: Shape) -> tuple[int, ...]:
    numbers = fixed(shape)
    assert numbers is not None, "a constant has no symbolic size"
    return numbers


def _natural(root: Value, storage: Order) -> Shape:
    return orders.stored_shape(storage, root.shape or ()) or ()


def _innermost(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: len(scope.lineage()))


def _scaled_axis(storage: Order, logical: Shape, axis: int, stored: Shape) -> tuple[int | None, Order]:
    """Which stored axis is the one with a scale per element, if it is one axis, and the order along it."""
    parts = orders.factors(storage, logical) or ()
    own = [part for part in parts if part.axis == axis]
    outer = product(part.size for part in parts[: parts.index(own[0])]) if own else None
    matches = (at for at, size in enumerate(stored) if size == logical[axis] and product(stored[:at]) == outer)
    return next(matches, None), orders.from_factors(
        tuple(Factor(0, size, step) for _, size, step in own), (logical[axis],)
    )
