"""From a ModelProto to a Graph. Names become objects here, and a graph that makes no sense is refused."""

from collections import ChainMap
from collections.abc import Mapping

import networkx as nx
import numpy as np
import onnx

from layoutopt.errors import ModelError
from layoutopt.files import Source, Weight
from layoutopt.files.protos import nested_nodes, plain_domain
from layoutopt.graph.attributes import NO_ATTRIBUTES, Attributes
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.graph.tidying import in_running_order

MAX_NODES = 1_000_000
MAX_DEPTH = 24
_PLAIN_CONSTANTS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def read(source: Source, weights: Mapping[str, Weight] | None = None) -> Graph:
    """`weights` holds, by name, the data of tensors that are only placeholders in the proto."""
    model = source.proto
    reader = _Reader(source, weights or {})
    main = reader.scope(model.graph, None, ChainMap())
    opsets = {plain_domain(entry.domain): entry.version for entry in model.opset_import}
    _require_text(*opsets)
    _refuse_recursion(model)
    return Graph(source, main, opsets, list(model.functions), reader.annotations)


def _refuse_recursion(model: onnx.ModelProto) -> None:
    """An older onnxruntime would crash on it."""
    calls: nx.DiGraph[tuple[str, str, str]] = nx.DiGraph()
    for f in model.functions:
        calls.add_edges_from(
            ((f.domain, f.name, f.overload), (n.domain, n.op_type, n.overload)) for n in nested_nodes(f.node)
        )
    for (_, name, _), *_ in nx.simple_cycles(calls):
        raise ModelError(f"the function `{name}` is recursive, which ONNX does not allow; export the model again")


class _Reader:
    def __init__(self, source: Source, weights: Mapping[str, Weight]) -> None:
        self.source = source
        self._weights = weights
        self.annotations: dict[str, onnx.ValueInfoProto] = {}
        self._attributes: dict[tuple[bytes, ...], Attributes] = {}
        self._node_count = 0

    def scope(self, proto: onnx.GraphProto, parent: Scope | None, outer: ChainMap[str, Value]) -> Scope:
        scope = Scope(proto, parent)
        self._check_limits(scope)
        own: dict[str, Value] = {}
        visible = outer.new_child(own)
        self._read_sources(scope, own)
        # All outputs are defined before any input is looked up, as the nodes may be out of order.
        scope.nodes = [self._node(node, scope, own) for node in proto.node]
        for node, node_proto in zip(scope.nodes, proto.node, strict=True):
            node.inputs = [own.get(name) or _look_up(name, visible, node) for name in node_proto.input]
            self._read_attributes(node, node_proto, visible)
        for info in proto.output:
            if info.name not in visible:
                raise ModelError(f"output `{info.name}` is never computed; export the model again")
            scope.outputs.append((visible[info.name], info))
        self.annotations.update({info.name: info for info in proto.value_info})
        scope.nodes = in_running_order(scope)
        return scope

    def _check_limits(self, scope: Scope) -> None:
        self._node_count += len(scope.proto.node)
        if self._node_count > MAX_NODES:
            raise ModelError(f"the model has more than {MAX_NODES:,} nodes, which is the limit; split it")
        if len(scope.lineage()) > MAX_DEPTH + 1:
            raise ModelError(f"subgraphs nest more than {MAX_DEPTH} deep, which is the limit; flatten them")

    def _read_sources(self, scope: Scope, own: dict[str, Value]) -> None:
        for tensor in scope.proto.initializer:
            value = _define(Value(tensor.name, scope), own)
            value.weight = scope.initializers[value] = self._weight(tensor)
        for sparse in scope.proto.sparse_initializer:
            value = _define(Value(sparse.values.name, scope, None, sparse.values.data_type, tuple(sparse.dims)), own)
            scope.initializers[value] = sparse
        defaults = dict(own)
        for info in scope.proto.input:
            value = defaults.pop(info.name) if info.name in defaults else _define(Value(info.name, scope), own)
            if self.source.proto.ir_version >= 4:
                value.weight = None
            scope.inputs.append((value, info))

    def _weight(self, tensor: onnx.TensorProto) -> Weight:
        if not tensor.data_type and tensor.name in self._weights:
            return self._weights[tensor.name]
        weight = Weight(tensor, self.source.folder)
        weight.check()
        return weight

    def _node(self, proto: onnx.NodeProto, scope: Scope, own: dict[str, Value]) -> Node:
        node = Node(proto.op_type, [], scope, domain=plain_domain(proto.domain), name=proto.name, proto=proto)
        node.origins = (proto,)
        _require_text(node.op_type, node.domain, node.name)
        node.outputs = [_define(Value(name, scope, node), own) if name else None for name in proto.output]
        return node

    def _read_attributes(self, node: Node, proto: onnx.NodeProto, visible: ChainMap[str, Value]) -> None:
        plain = []
        for attribute in proto.attribute:
            if attribute.type in (attribute.GRAPH, attribute.GRAPHS):
                graphs = attribute.graphs or [attribute.g]
                node.bodies += tuple((attribute.name, self.scope(graph, node.scope, visible)) for graph in graphs)
            elif node.is_a("Constant") and attribute.name == "value" and any(node.outputs[:1]):
                node.result.weight = self._weight(attribute.t)
            else:
                plain.append(attribute)
        attributes = Attributes(plain) if plain else NO_ATTRIBUTES
        node.attributes = self._attributes.setdefault(attributes.key, attributes)
        if node.is_a("Constant") and any(node.outputs[:1]):
            for name in _PLAIN_CONSTANTS.keys() & node.attributes.values:
                node.result.weight = Weight.of(np.array(node.attributes.get(name), _PLAIN_CONSTANTS[name]))


def _require_text(*names: str | bytes) -> None:
    """Protobuf hands out bytes where a string is not UTF-8."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the name {name!r} is not UTF-8, so the file is damaged; export the model again")


def _define(value: Value, own: dict[str, Value]) -> Value:
    _require_text(value.name)
    if own.setdefault(value.name, value) is not value:
        raise ModelError(f"tensor `{value.name}` is defined twice; give each tensor its own name")
    return value


def _look_up(name: str, visible: ChainMap[str, Value], reader: Node) -> Value | None:
    if name and name not in visible:
        raise ModelError(f"{reader.title} reads `{name}`, which is undefined; export the model again")
    return visible.get(name) if name else None
