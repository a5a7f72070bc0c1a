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
from layoutopt.rewrite.conversions import Conversions
from layoutopt.rewrite.naming import Names
from layoutopt.rewrite.runtime_sizes import RuntimeSizes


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

    def put(self, root: Value, form: Order, value: Value) -> None:
        self._made[root] = (form, value)
        self.sizes.learn(value, root.contents if form == LOGICAL else None)

    def untouched(self, value: Value) -> Value | None:
        """The tensor, if it was made just as the original made it."""
        form, made = self._made.get(value, (None, None))
        return made if form == LOGICAL and made and made.shape == value.shape else None

    def original(self, value: Value) -> Value:
        return self.untouched(value) or self.get(value, self.views[value].own_form, value.shape)

    def at_hand(self, value: Value, form: Order) -> Shape | None:
        """The shape in which the value's root can be had in this form at no cost."""
        root = self.views[value].root
        made_form, made = self._made[root]
        found = made if made_form == form else self._converted.get((root, form))
        return found.shape if found else None

    def in_any_layout(self, value: Value) -> Value:
        return self.get(value, self._made[self.views[value].root][0], None)

    def get(self, value: Value, form: Order, shape: Shape | None) -> Value:
        """The value with its root stored in this form. Without a shape, any will do."""
        view = self.views[value]
        if view.dequantiser:
            return self._dequantised(view, view.dequantiser, form, shape)
        return self._root(view.root, form, shape)

    def _root(self, root: Value, form: Order, shape: Shape | None) -> Value:
        made_form, value = self._made[root]
        if root.is_constant and (form != LOGICAL or shape not in (None, root.shape)):
            return self._constant(root, form, _natural(root, form) if shape is None else shape)
        if form != made_form:
            if (root, form) not in self._converted:
                with self._builder.within(self.scopes[self._home(root, form)]):
                    self._converted[root, form] = self._conversions.convert(root, value, made_form, form, shape)
            value = self._converted[root, form]
        return value if shape is None else self._conversions.reshape(root, form, value, shape)

    def _constant(self, root: Value, form: Order, shape: Shape) -> Value:
        key = (root, form, shape)
        if key not in self._derived:
            weight = root.weight or Weight.of(np.asarray(root.numbers))
            factors, perm = (form and orders.move(LOGICAL, form)) or ((weight.size,), (0,))
            moved = weight.moved(_numbers(factors), perm, _numbers(shape))
            with self._builder.within(self.scopes[root.scope]):
                self._derived[key] = self._builder.weight(self.names.tensor(View(root), form, shape), moved)
        return self._derived[key]

    def _home(self, root: Value, form: Order) -> Scope:
        """The innermost scope around all who need this form, but outside any loop that the root is outside of."""
        if self._builder.scope is self.scopes[root.scope]:
            return root.scope
        network, changes = self._plan.network, self._plan.changes
        scopes = [export.scope for export in network.exports.get(root, ()) if export.form == form]
        for site, slot in network.users(root):
            if changes.get(site.node, site.space.original).forms[slot] == form:
                scopes.append(site.node.scope)
        home = root.scope
        for nested in list(zip(*(scope.lineage()[::-1] for scope in scopes), strict=False))[len(home.lineage()) :]:
            if len(set(nested)) > 1 or nested[0].is_loop:
                break
            home = nested[0]
        return home

    def _dequantised(self, view: View, node: Node, form: Order, shape: Shape | None) -> Value:
        root, axis = view.root, view.quantised_axis
        if shape is None:
            shape = self.at_hand(root, form) or _natural(root, form)
        key = (node, form, shape)
        if key in self._derived:
            return self._derived[key]
        attributes, along = node.attributes, LOGICAL
        if axis is not None and (form != LOGICAL or shape != root.shape):
            position, along = _scaled_axis(form, root.shape or (), axis, shape)
            if position is None:
                natural = self._dequantised(view, node, form, _natural(root, form))
                with self._builder.within(natural.scope):
                    return self.sizes.reshape(natural, shape)
            attributes = attributes.replace(axis=position)
        codes = self._root(root, form, shape)
        parameters = [value and self._root(value, along, value.shape) for value in node.inputs[1:]]
        scope = _innermost([codes.scope, self.scopes[node.scope]])
        copy = Node(node.op_type, [codes, *parameters], scope, attributes, node.domain, node.name, proto=node.proto)
        scope.nodes.append(copy)
        self._derived[key] = copy.add_output(self.names.tensor(view, form, shape), node.result.dtype, shape)
        return self._derived[key]


def _numbers(shape: Shape) -> tuple[int, ...]:
    numbers = fixed(shape)
    assert numbers is not None, "a constant has no symbolic size"
    return numbers


def _natural(root: Value, form: Order) -> Shape:
    return orders.stored_shape(form, root.shape or ()) or ()


def _innermost(scopes: Iterable[Scope]) -> Scope:
    return max(scopes, key=lambda scope: len(scope.lineage()))


def _scaled_axis(form: Order, logical: Shape, axis: int, stored: Shape) -> tuple[int | None, Order]:
    """Which stored axis is the one with a scale per element, if it is one axis, and the order along it."""
    parts = orders.factors(form, logical) or ()
    own = [part for part in parts if part.axis == axis]
    outer = product(part.size for part in parts[: parts.index(own[0])]) if own else None
    matches = (at for at, size in enumerate(stored) if size == logical[axis] and product(stored[:at]) == outer)
    return next(matches, None), orders.from_factors(
        tuple(Factor(0, size, step) for _, size, step in own), (logical[axis],)
    )
