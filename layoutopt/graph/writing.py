"""From a Graph to a ModelProto whose weights are still to be filled in."""

from collections.abc import Container, Iterator

import onnx
from google.protobuf.message import Message

from layoutopt.algebra.marks import read_mark
from layoutopt.files import Draft, Weight
from layoutopt.files.protos import FIRST_IR_WITH_FUNCTIONS
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Graph, Node, Scope, Value

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
_FIRST_OPSET_WITH_INTEGER_CONSTANTS = 9
_OF_ONE_NODE = ("pkg.torch.onnx.fx_node", "pkg.torch.onnx.class_hierarchy")
"""Long notes of PyTorch's that say no more about the source than its others do."""


def write(graph: Graph) -> Draft:
    original = graph.source.proto
    model = onnx.ModelProto()
    _copy_fields(original, model, but={"graph", "functions", "opset_import"})
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in graph.opsets.items())
    model.functions.extend(graph.functions)
    if graph.functions:
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_FUNCTIONS)
    if graph.opset < _FIRST_OPSET_WITH_INTEGER_CONSTANTS and any(map(_has_new_integers, graph.main.scopes())):
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
    writer = _Writer(graph, model.ir_version)
    writer.scope(graph.main, model.graph)
    return Draft(model, writer.pending, graph.source)


def _has_new_integers(scope: Scope) -> bool:
    inputs = {value for value, _ in scope.inputs}
    return any(value not in inputs and value.dtype not in FLOATS for value in scope.initializers)


def _copy_fields(source: Message, copy: Message, but: Container[str]) -> None:
    for field, content in source.ListFields():
        if field.name in but:
            continue
        if isinstance(content, str | bytes | int):
            setattr(copy, field.name, content.decode(errors="replace") if isinstance(content, bytes) else content)
        else:
            getattr(copy, field.name).MergeFrom(content)


class _Writer:
    def __init__(self, graph: Graph, ir_version: int) -> None:
        self.pending: list[tuple[onnx.TensorProto, Weight]] = []
        self._annotations = graph.annotations
        self._constants_are_inputs = ir_version < _FIRST_IR_WITH_PLAIN_INITIALIZERS

    def scope(self, scope: Scope, proto: onnx.GraphProto) -> None:
        structure = {
            "node",
            "initializer",
            "sparse_initializer",
            "input",
            "output",
            "value_info",
            "quantization_annotation",
        }
        _copy_fields(scope.proto, proto, but=structure)
        for value, info in scope.inputs:
            if value.weight is None or self._constants_are_inputs:
                _declare(value, info, proto.input.add())
        for value, info in scope.outputs:
            _declare(value, info, proto.output.add())
        self._initializers(scope, proto)
        for node in scope.nodes:
            self._node(node, proto.node.add())
        proto.quantization_annotation.extend(_quantisation_notes(scope))
        if self._annotations:
            outputs = {value for value, _ in scope.outputs}
            inner = [value for node in scope.nodes for value in node.outputs if value and value not in outputs]
            proto.value_info.extend(filter(None, map(self._annotation, inner)))

    def _initializers(self, scope: Scope, proto: onnx.GraphProto) -> None:
        inputs = {value for value, _ in scope.inputs}
        for value, data in scope.initializers.items():
            if not isinstance(data, Weight):
                sparse = proto.sparse_initializer.add()
                sparse.CopyFrom(data)
                sparse.values.name = value.name
            elif self._constants_are_inputs and value not in inputs:
                # An initializer would have to join the model's inputs.
                self._constant(proto.node.add(op_type="Constant", output=[value.name]), data)
            else:
                self.pending.append((proto.initializer.add(name=value.name), data))

    def _constant(self, proto: onnx.NodeProto, weight: Weight) -> None:
        attribute = proto.attribute.add(name="value", type=onnx.AttributeProto.TENSOR)
        attribute.t.name = proto.output[0]
        self.pending.append((attribute.t, weight))

    def _node(self, node: Node, proto: onnx.NodeProto) -> None:
        proto.op_type = node.op_type
        proto.input.extend([value.name if value else "" for value in node.inputs])
        proto.output.extend([value.name if value else "" for value in node.outputs])
        if node.name:
            proto.name = node.name
        if node.domain:
            proto.domain = node.domain
        if node.attributes.protos:
            proto.attribute.extend(node.attributes.protos)
        elif node.is_a("Constant") and node.outputs and node.result.weight:
            self._constant(proto, node.result.weight)
        if node.bodies:
            self._bodies(node, proto)
        if (old := node.proto) and (old.doc_string or old.metadata_props or old.overload or _has_devices(old)):
            _copy_fields(old, proto, but={"input", "output", "name", "op_type", "domain", "attribute"})
        if node.origins and (origin := node.origins[0]) is not old and not (proto.doc_string or proto.metadata_props):
            _inherit_notes(origin, proto)

    def _bodies(self, node: Node, proto: onnx.NodeProto) -> None:
        assert node.proto
        for old in node.proto.attribute:
            if bodies := [body for name, body in node.bodies if name == old.name]:
                attribute = proto.attribute.add(name=old.name, type=old.type)
                for body in bodies:
                    self.scope(body, attribute.g if old.type == old.GRAPH else attribute.graphs.add())

    def _annotation(self, value: Value) -> onnx.ValueInfoProto | None:
        """The file's `value_info` for the tensor, unless it claims what we could not confirm."""
        info = self._annotations.get(value.name)
        if info is None or (value.producer and value.producer.domain and value.shape is None):
            return info
        declared = info.type.tensor_type
        if value.shape is None or declared.elem_type != value.dtype or len(declared.shape.dim) != len(value.shape):
            return None
        is_foreign = value.producer is not None and bool(value.producer.domain)
        sizes = zip(declared.shape.dim, value.shape, strict=True)
        agrees = all(d.dim_value <= 0 or d.dim_value == n or (is_foreign and not isinstance(n, int)) for d, n in sizes)
        return info if agrees else None


def _inherit_notes(origin: onnx.NodeProto, heir: onnx.NodeProto) -> None:
    if origin.doc_string and isinstance(origin.doc_string, str):
        heir.doc_string = origin.doc_string
    heir.metadata_props.extend(entry for entry in origin.metadata_props if entry.key not in _OF_ONE_NODE)


def _has_devices(node: onnx.NodeProto) -> bool:
    return bool(getattr(node, "device_configurations", ()))  # from onnx 1.18


def _quantisation_notes(scope: Scope) -> Iterator[onnx.TensorAnnotation]:
    """Each stays while its tensor does. One scale for all elements also holds in any other layout."""
    notes = {note.tensor_name: note for note in scope.proto.quantization_annotation}
    own = {value.name: value for value in scope.values()} if notes else {}
    visible = {value.name: value for outer in scope.lineage() for value in outer.values()} if notes else {}
    for name in own:
        original = name
        while original not in notes and (mark := read_mark(original)):
            original = mark.original
        if note := notes.get(original):
            parameters = [visible.get(entry.value) for entry in note.quant_parameter_tensor_names]
            if all(value and (name == original or value.shape in ((), (1,))) for value in parameters):
                yield onnx.TensorAnnotation(
                    tensor_name=name, quant_parameter_tensor_names=note.quant_parameter_tensor_names
                )


def _declare(value: Value, info: onnx.ValueInfoProto, copy: onnx.ValueInfoProto) -> None:
    copy.CopyFrom(info)
    copy.name = value.name
