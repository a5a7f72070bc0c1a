"""Serves a law while it writes one node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from layoutopt.algebra import orders
from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.algebra.sizes import Shape
from layoutopt.choice.views import View
from layoutopt.engine.layout_law import Emitter
from layoutopt.graph.model import Value
from layoutopt.rebuilding.store import Store
from layoutopt.rules.frames import Layout


@dataclass
class NodeEmitter(Emitter):
    storages: Sequence[Order | None]
    store: Store

    def _input(self, slot: int, shape: Shape | None) -> Value:
        return self.store.get(self.node.operand(slot), self.storages[slot] or LOGICAL, shape)

    def weight(self, slot: int, layout: Layout, shape: Shape) -> Value:
        value, order = self.node.operand(slot), self.frame.order(slot, layout)
        perm = self.store.views[value].perm
        storage = orders.through(order, value.shape or (), perm) if perm else order
        assert storage is not None
        return self.store.get(value, storage, shape)

    def adopt(self, result: Value) -> Value:
        assert result.producer and result.shape is not None
        result.name, result.dtype = self._name(result.shape), self.node.result.dtype
        result.producer.name, result.producer.proto = self.node.name, self.node.proto
        return result

    def repeat(self, inputs: Sequence[Value | None], shape: Shape, **changes: Any) -> list[Value | None]:
        attributes = {name: new for name, new in (self.node.attributes.values | changes).items() if new is not None}
        node = self.finish(self.node.op_type, inputs, shape, **attributes).producer
        assert node
        node.domain = self.node.domain
        node.outputs += [
            old and Value(old.name, node.scope, node, old.dtype, old.shape) for old in self.node.outputs[1:]
        ]
        return node.outputs

    def pass_through(self) -> Value:
        source = self.store.get(self.node.operand(), self.storages[0] or LOGICAL, None)
        shape = orders.stored_shape(self._result_storage, self.node.result.shape or ()) or ()
        return self.store.sizes.reshape(source, shape, self._name(shape), self.node.name)

    @property
    def _result_storage(self) -> Order:
        return self.storages[self.frame.first_output] or LOGICAL

    def _name(self, shape: Shape) -> str:
        return self.store.names.tensor(View(self.node.result), self._result_storage, shape)
