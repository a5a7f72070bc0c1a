"""What goes into a call of a local function, and what comes out."""

from dataclasses import replace

import onnx

from layoutopt.algebra.sizes import Size, symbols_of
from layoutopt.errors import ModelError
from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.reading import MAX_DEPTH, read
from layoutopt.shapes.standard import Facts


def body_of(call: Node, graph: Graph) -> Graph | None:
    """The function as a graph, with this call's attributes and with inputs like its operands."""
    key = (call.domain, call.op_type, call.proto.overload if call.proto else "")
    function = next((f for f in graph.functions if (f.domain, f.name, f.overload) == key), None)
    if function is None or len(call.scope.lineage()) > MAX_DEPTH:
        return None
    given = {name: value for name, value in zip(function.input, call.inputs, strict=False) if value}
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=function.opset_import)
    model.graph.node.extend(function.node)
    model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in given)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
    attributes = {attribute.name: attribute for attribute in [*function.attribute_proto, *call.attributes.protos]}
    for node in nested_nodes(model.graph.node):
        node.input[:] = ["" if name in function.input and name not in given else name for name in node.input]
        _bind(node, attributes)
    try:
        body = read(replace(graph.source, proto=model))
    except ModelError:
        return None
    body.functions = graph.functions
    body.main.parent = call.scope
    for value, _ in body.main.inputs:
        like = given[value.name]
        value.dtype, value.shape, value.contents, value.container = (
            like.dtype,
            like.shape,
            like.contents,
            like.container,
        )
    return body


def _bind(node: onnx.NodeProto, attributes: dict[str, onnx.AttributeProto]) -> None:
    for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
        if given := attributes.get(attribute.ref_attr_name):
            name = attribute.name
            attribute.CopyFrom(given)
            attribute.name = name
        else:
            node.attribute.remove(attribute)


def results_of(call: Node, body: Graph) -> list[Facts]:
    """A size that arises inside cannot be read outside, so it is left open."""
    known = {symbol for value in call.inputs if value for size in value.shape or () for symbol in symbols_of(size)}

    def outside(size: Size) -> Size | None:
        return size if known.issuperset(symbols_of(size)) else None

    return [Facts(v.dtype, v.shape and tuple(map(outside, v.shape)), v.container) for v, _ in body.main.outputs]
