"""Takes a tensor from the storage in which it was made to another: the only place where data is moved."""

from collections.abc import Callable
from functools import partial

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Order
from layoutopt.algebra.sizes import Shape
from layoutopt.choice.network import Network
from layoutopt.choice.views import View
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Node, Value
from layoutopt.graph.origins import origins_of
from layoutopt.graph.quantisation import round_trip_parameters
from layoutopt.rebuilding.naming import Names
from layoutopt.rebuilding.runtime_sizes import RuntimeSizes


class Conversions:
    def __init__(self, network: Network, builder: Builder, sizes: RuntimeSizes, names: Names) -> None:
        self._network, self._builder, self._sizes, self._names = network, builder, sizes, names
        self._reshaped: dict[tuple[Value, Shape], Value] = {}
        self._dequantisers: dict[Value, Node] = {}
        self._transposes: dict[Value, list[Node]] = {}
        for node in network.views.transposes():
            self._transposes.setdefault(network.views[node.result].root, []).append(node)
        for view in network.views.by_value.values():
            if view.dequantiser:
                self._dequantisers.setdefault(view.root, view.dequantiser)

    def reshape(self, root: Value, storage: Order, value: Value, shape: Shape) -> Value:
        if value.shape != shape and (value, shape) not in self._reshaped:
            name = self._names.tensor(View(root), storage, shape)
            with self._builder.within(value.scope):
                step = partial(self._sizes.reshape, shape=shape)
                self._reshaped[value, shape] = self._step(root, value, step, name)
        return self._reshaped.get((value, shape), value)

    def convert(self, root: Value, value: Value, source: Order, goal: Order, shape: Shape | None) -> Value:
        """The result has the wished-for shape if that takes no Reshape after the Transpose."""
        start, perm = orders.route(value.shape or (), source, goal, shape, self._network.limits.max_rank)
        result_shape = orders.permute(start, perm)

        def transpose(operand: Value, name: str) -> Value:
            result = self._builder.add("Transpose", [operand], name, result_shape, perm=list(perm))
            assert result.producer
            twin = self._names.transpose_node(root, goal, result_shape)
            if twin:
                result.producer.name, result.producer.proto = twin.name, twin.proto
            replaced = [twin] if twin else self._transposes.get(root, ())
            result.producer.origins = origins_of(replaced) or self._builder.origins
            return result

        name = self._names.tensor(View(root), goal, result_shape)
        return self._step(root, self.reshape(root, source, value, start), transpose, name)

    def _step(self, root: Value, value: Value, step: Callable[..., Value], name: str) -> Value:
        """In a quantised region, each operator stands between a DequantizeLinear and a QuantizeLinear of its own."""
        dequantiser = self._dequantisers.get(root)
        if dequantiser is None or not round_trip_parameters(dequantiser):
            return step(value, name=name)
        real = step(self._builder.quantiser("DequantizeLinear", value, dequantiser), name="")
        return self._builder.quantiser("QuantizeLinear", real, dequantiser, name)
