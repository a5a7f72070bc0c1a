"""Edits a graph in place, and keeps its index of readers true."""

from collections.abc import Sequence
from typing import Any

from layoutopt.algebra.orders import permute
from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.files import Weight
from layoutopt.graph.builder import Builder
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Array, Node, Value
from layoutopt.graph.tidying import drop_unread, in_running_order


def reshape_target(old: Shape, new: Shape) -> list[int] | None:
    """A constant target that is right at every size, 0 included, if there is one."""
    if 0 in new:
        return None
    symbolic = [axis for axis, size in enumerate(new) if not isinstance(size, int)]
    is_copied = all(old[axis : axis + 1] == new[axis : axis + 1] for axis in symbolic)
    if not is_copied and len(symbolic) > 1:
        return None
    return [size if isinstance(size, int) else 0 if is_copied else -1 for size in new]


class Editor(Builder):
    """Nodes are added to `scope`, in any order. A new value's shape is unknown unless it is given."""

    def __init__(self, index: Index) -> None:
        super().__init__(index.graph.main, index.graph.opset)
        self.index = index
        self.removed: set[Node] = set()
        self._added: list[Node] = []
        self._readers = index.readers

    def add(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        name: str = "",
        shape: Shape | None = None,
        **attributes: Any,
    ) -> Value:
        result = super().add(op_type, inputs, name, shape, **attributes)
        result.shape = shape
        self._added.append(self.scope.nodes[-1])
        for value in inputs:
            self._readers[value].append(self.scope.nodes[-1])
        return result

    def reshape(self, value: Value, shape: Shape) -> Value:
        """For shapes that `reshape_target` can spell. A constant is reshaped ahead, and a run of Reshapes is one."""
        if value.shape == shape:
            return value
        if value.weight and (sizes := fixed(shape)) is not None:
            return self.weight("layoutopt_reshaped", value.weight.moved((value.weight.size,), (0,), sizes))
        source = value.producer.operand() if value.producer and value.producer.is_a(*RESHAPES) else None
        if source and source.shape is not None and reshape_target(source.shape, shape) is not None:
            return self.reshape(source, shape)
        target = reshape_target(value.shape or (), shape)
        assert target is not None
        return self.add("Reshape", [value, self.integers(target, "shape")], shape=shape)

    def transpose(self, value: Value, perm: Sequence[int]) -> Value:
        if list(perm) == sorted(perm):
            return value
        return self.add("Transpose", [value], shape=permute(value.shape or (), tuple(perm)), perm=list(perm))

    def array(self, numbers: Array, like: Value, role: str) -> Value:
        """A constant of the same type as `like`."""
        return self.weight(f"layoutopt_{role}", Weight.of(self.typed(numbers, like.dtype)))

    def like(self, node: Node, inputs: Sequence[Value | None], shape: Shape | None, **changes: Any) -> Value:
        """The same operator on other inputs."""
        result = self.add(node.op_type, inputs, shape=shape)
        twin, result.dtype = self.scope.nodes[-1], node.result.dtype
        twin.attributes, twin.domain, twin.proto = node.attributes.replace(**changes), node.domain, node.proto
        return result

    def set_input(self, node: Node, slot: int, value: Value | None) -> None:
        node.inputs += [None] * (slot + 1 - len(node.inputs))
        old, node.inputs[slot] = node.inputs[slot], value
        self._readers[value].append(node)
        self._release(old, node)

    def replace(self, old: Value, new: Value) -> None:
        """`new` holds the same as `old`. If it has just been added, it takes over the name."""
        if not (new.producer and new.name.startswith("layoutopt_") and self._is_unread(new)):
            if old not in self.index.exported:
                for reader in list(self._readers[old]):
                    self.set_input(reader, reader.inputs.index(old), new)
                if old.producer:
                    self._remove_if_unread(old.producer)
                return
            new = self.add("Identity", [new])
        maker, heir = old.producer, new.producer
        assert maker and heir
        maker.outputs[maker.outputs.index(old)] = Value(old.name, old.scope, maker)
        heir.outputs[heir.outputs.index(new)], old.producer, old.contents = old, heir, None
        heir.name, heir.proto = heir.name or maker.name, heir.proto or maker.proto
        self._remove_if_unread(maker)

    def disown(self, value: Value, role: str) -> None:
        """For a value that no longer holds what its name promises."""
        value.name = f"layoutopt_{role}"

    def close(self) -> None:
        for node in self._added:
            self._remove_if_unread(node)
        for scope in list(self.index.graph.main.scopes()):
            scope.nodes = [node for node in scope.nodes if node not in self.removed]
            scope.nodes = in_running_order(scope)
        drop_unread(self.index.graph, constants_only=True)

    def _is_unread(self, value: Value) -> bool:
        return not self._readers[value] and value not in self.index.exported

    def _release(self, value: Value | None, reader: Node) -> None:
        if value:
            self._readers[value].remove(reader)
            if value.producer:
                self._remove_if_unread(value.producer)

    def _remove_if_unread(self, node: Node) -> None:
        if node not in self.removed and not node.bodies and all(map(self._is_unread, filter(None, node.outputs))):
            self.removed.add(node)
            for value in node.inputs:
                self._release(value, node)
