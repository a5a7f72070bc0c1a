"""Walks the old graph and writes each node in the layout chosen for it."""

from collections.abc import Sequence
from dataclasses import replace

from layoutopt.algebra.orders import LOGICAL
from layoutopt.algebra.sizes import Shape
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.plan import Plan
from layoutopt.choice.space import Space
from layoutopt.choice.views import View
from layoutopt.graph.attributes import Attributes
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import RESHAPES, Graph, Node, Scope, Value
from layoutopt.graph.tidying import drop_unread, make_names_unique
from layoutopt.rebuilding.emitter import NodeEmitter
from layoutopt.rebuilding.store import Store
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.parameters import ParameterEditor


def rebuild(plan: Plan) -> Graph:
    """A new graph, whose shapes are still to be inferred. The plan's graph is left as it is."""
    old = plan.network.graph
    new = replace(old, main=_Rebuilder(plan).scope(old.main, None))
    drop_unread(new)
    make_names_unique(new)
    return new


class _Rebuilder:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.builder = Builder(plan.network.graph.main, plan.network.graph.opset)
        self.store = Store(plan, self.builder)

    def scope(self, old: Scope, parent: Scope | None) -> Scope:
        new = self.store.scopes[old] = Scope(old.proto, parent)
        sources = {
            value: replace(value, scope=new) for value in [*(value for value, _ in old.inputs), *old.initializers]
        }
        for value, copy in sources.items():
            self.store.put(value, LOGICAL, copy)
        new.inputs = [(sources[value], info) for value, info in old.inputs]
        new.initializers = {sources[value]: data for value, data in old.initializers.items()}
        views = self.store.views.by_value
        with self.builder.within(new):
            for node in old.nodes:
                if not node.outputs or node.outputs[0] not in views:
                    self.builder.origins = node.origins
                    self._node(node)
            self._outputs(old, new)
        return new

    def _outputs(self, old: Scope, new: Scope) -> None:
        """An output keeps its name. A tensor that cannot take that name is copied."""
        self.builder.origins = ()
        found = {value: self.store.original(value) for value, _ in old.outputs}
        named = {result for value, result in found.items() if result.name == value.name}
        for value, result in found.items():
            is_as_it_was = value.scope is not old and result.name == value.name
            if result.scope is new and result.producer and result not in named:
                result.name = value.name
                named.add(result)
            elif not is_as_it_was and (result.name != value.name or result.scope is not new):
                self.builder.origins = value.producer.origins if value.producer else ()
                found[value] = self.builder.copy(result, value.name, self.plan.network.limits.forbidden)
        new.outputs = [(found[value], info) for value, info in old.outputs]

    def _node(self, node: Node) -> None:
        candidate = self.plan.changes.get(node)
        if candidate is None and node.members:
            for member in node.members:
                self._copy(member, [value and self.store.original(value) for value in member.inputs])
            return
        if candidate is None:
            inputs = [value and self.store.untouched(value) for value in node.inputs]
            if inputs.count(None) == node.inputs.count(None):
                self._copy(node, inputs)
                return
        space = self.plan.network.decision(node).space
        candidate = candidate or space.original
        frame = candidate.frame
        if frame and node.is_a("Shape"):
            sizes = (node.operand().shape or ())[node.attributes.get("start", 0) : node.attributes.get("end")]
            vector = self.store.sizes.vector(sizes) if sizes else self.builder.integers([], "sizes")
            self.store.put(node.result, LOGICAL, vector)
        elif frame is None or (candidate is space.original and self._can_stay(node, candidate, frame)):
            self._copy(node, self._operands(node, candidate, {}))
        elif candidate.law or frame.signature.shapes:
            self._as_other_nodes(node, candidate, frame)
        else:
            self._in_new_layout(node, candidate, frame, space)

    def _as_other_nodes(self, node: Node, candidate: Candidate, frame: Frame) -> None:
        limits = self.plan.network.limits
        emitter = NodeEmitter(node, frame, candidate.layout, self.builder, limits, candidate.storages, self.store)
        made = candidate.law.emit(emitter) if candidate.law else emitter.pass_through()
        storages = candidate.storages[frame.first_output :]
        for old, storage, new in zip(node.outputs, storages, [made] if isinstance(made, Value) else made, strict=False):
            if old and new:
                self.store.put(old, storage or LOGICAL, new)

    def _can_stay(self, node: Node, original: Candidate, frame: Frame) -> bool:
        """Whether a node that keeps its layout is also best written as it was, or should follow a size-1 axis."""
        if any(frame.order(slot, original.layout) != LOGICAL for slot in frame.operands):
            return True
        first = node.input(0)
        if first and self.store.views[first].dequantiser and not frame.signature.shapes:
            return True  # an NPU can take much longer for the same quantised operator in another shape
        if first is None or not frame.signature.shapes:
            return first is None or frame.signature.grouping.startswith("[")
        at_hand = self.store.at_hand(first, self.store.views[first].own_storage)
        return at_hand in (first.shape, None)

    def _in_new_layout(self, node: Node, candidate: Candidate, frame: Frame, space: Space) -> None:
        """Writes the same operator on operands in another layout."""
        layout, shapes = self._fitted(node, candidate, frame, space)
        old_shapes = [value and value.shape for value in node.inputs + node.outputs]
        is_reshaped = any(shape != old_shapes[slot] for slot, shape in shapes.items())
        if candidate is space.original and layout == frame.own_layout and not is_reshaped:
            self._copy(node, self._operands(node, candidate, {}))
            return
        editor = ParameterEditor(node, self._operands(node, candidate, shapes), frame, layout, self.builder)
        self._copy(node, editor.inputs, editor.attributes, candidate, shapes)

    def _fitted(self, node: Node, candidate: Candidate, frame: Frame, space: Space) -> tuple[Layout, dict[int, Shape]]:
        """The layout and each operand's shape, adapted to how the data is at hand so that no Reshape is needed."""
        layout = candidate.layout
        arrays = [slot for slot, operand in frame.operands.items() if operand.rank and slot < frame.first_output]
        for slot in (slot for slot in arrays if slot in space.slots):
            if at_hand := self.store.at_hand(node.operand(slot), candidate.storages[slot] or LOGICAL):
                if arrays == [slot] and frame.ignores_shape and not node.domain:
                    return layout, {s: at_hand for s in frame.operands if s == slot or s >= frame.first_output}
                fitted = frame.fit(slot, layout, at_hand)
                if frame.shape(slot, fitted) == at_hand and space.allows(frame, fitted):
                    layout = fitted
                    break
        return layout, {slot: frame.shape(slot, layout) for slot in frame.operands}

    def _operands(self, node: Node, candidate: Candidate, shapes: dict[int, Shape]) -> list[Value | None]:
        def fetch(slot: int, value: Value) -> Value:
            storage = candidate.storages[slot]
            if storage is None:
                return self.store.in_any_layout(value)
            return self.store.get(value, storage, shapes[slot]) if slot in shapes else self.store.original(value)

        return [value and fetch(slot, value) for slot, value in enumerate(node.inputs)]

    def _copy(
        self,
        node: Node,
        inputs: Sequence[Value | None],
        attributes: Attributes | None = None,
        candidate: Candidate | None = None,
        shapes: dict[int, Shape] | None = None,
    ) -> None:
        scope, store = self.builder.scope, self.store
        copy = node.like(list(inputs), scope, attributes)
        if node.bodies:
            copy.bodies = tuple((name, self.scope(body, scope)) for name, body in node.bodies)
        scope.nodes.append(copy)
        for slot, value in enumerate(node.outputs, len(node.inputs)):
            if value is None:
                copy.outputs.append(None)
            elif candidate and shapes and slot in shapes:
                storage = candidate.storages[slot] or LOGICAL
                name = store.names.tensor(View(value), storage, shapes[slot])
                store.put(value, storage, copy.add_output(name, value.dtype, shapes[slot]))
            else:
                result = copy.add_output(value.name, value.dtype, value.shape)
                result.weight = value.weight
                store.put(value, LOGICAL, result)
        if node.is_a(*RESHAPES) and all(copy.inputs[:1] + copy.outputs):
            store.sizes.note_reshape(copy.result, copy.operand())
        elif node.is_a("QuantizeLinear") and all(copy.inputs[:1] + copy.outputs):
            store.sizes.prefer(copy.result, copy.operand())
