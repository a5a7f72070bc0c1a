"""Spells operators of opsets 1 to 6 as opset 7 does, which is the oldest that onnxruntime has all kernels for.

onnx's own converter needs every shape, and lacks most steps below opset 6.
"""

from collections.abc import Iterator, Mapping, MutableSequence
from typing import Any

import onnx
from onnx import TensorProto, helper

from layoutopt.files.protos import plain_domain, subgraphs

OLDEST_OPSET = 7
_GONE = frozenset({"consumed_inputs", "is_test", "broadcast", "output_sequence"})
_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"})


def modernise(nodes: MutableSequence[onnx.NodeProto], opset: int, constants: Mapping[str, TensorProto]) -> None:
    """`opset` is the one that the nodes were written for."""
    for graph in (graph for node in nodes for graph in subgraphs(node)):
        modernise(graph.node, opset, constants)
    spelled = [each for node in nodes for each in _spelled_anew(node, opset, constants)]
    copies = onnx.GraphProto(node=spelled).node
    del nodes[:]
    nodes.extend(copies)


def _spelled_anew(node: onnx.NodeProto, opset: int, constants: Mapping[str, TensorProto]) -> Iterator[onnx.NodeProto]:
    if plain_domain(node.domain) or not node.output:
        yield node
        return
    op, inputs, result = node.op_type, list(node.input), node.output[0]
    given: dict[str, Any] = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    attributes = {name: value for name, value in given.items() if name not in _GONE}
    axis = attributes.pop("axis", None) if op in _BROADCASTING else None
    if op == "PRelu" and len(inputs) == 2 and inputs[1] in constants and len(constants[inputs[1]].dims) == 1:
        given["broadcast"], axis = 1, 1  # a slope per channel
    if given.get("broadcast") and isinstance(axis, int) and axis >= 0 and len(inputs) == 2:
        yield from _aligned_at(axis, node)
        return
    if op == "Reshape" and "shape" in attributes:
        shape = attributes.pop("shape")
        inputs.append(f"{result} <shape>")
        yield helper.make_node(
            "Constant", [], inputs[1:], value=helper.make_tensor("", TensorProto.INT64, [len(shape)], shape)
        )
    elif op == "Cast" and isinstance(attributes.get("to"), bytes):
        attributes["to"] = dict(TensorProto.DataType.items()).get(attributes["to"].decode(errors="replace").upper(), 0)
    elif op == "Concat" and opset < 4:
        attributes.setdefault("axis", 1)
    elif op == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif op == "Upsample" and "height_scale" in attributes:
        attributes["scales"] = [1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale", 1.0)]
        attributes["mode"] = attributes.get("mode", b"nearest").replace(b"bilinear", b"linear")
    elif op == "Selu" and opset < 6:
        attributes = {"alpha": 1.6732, "gamma": 1.0507} | attributes
    elif op == "LpPool" and "p" in attributes:
        attributes["p"] = int(attributes["p"])
    kept = [each for each in node.attribute if each.name in attributes and attributes[each.name] is given[each.name]]
    changed = {name: value for name, value in attributes.items() if value is not given.get(name)}
    spelled = helper.make_node(op, inputs, node.output, node.name, **changed)
    spelled.attribute.extend(kept)
    yield spelled


def _aligned_at(axis: int, node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The second operand starts at `axis` of the first. With all axes reversed that is numpy's rule, at any rank."""
    (first, second), result = node.input, node.output[0]
    if axis:
        yield helper.make_node("Unsqueeze", [second], [second := f"{result} <aligned>"], axes=list(range(axis)))
    reversed_names = [f"{result} <reversed {slot}>" for slot in range(3)]
    yield helper.make_node("Transpose", [first], reversed_names[:1])
    yield helper.make_node("Transpose", [second], reversed_names[1:2])
    yield helper.make_node(node.op_type, reversed_names[:2], reversed_names[2:], node.name)
    yield helper.make_node("Transpose", reversed_names[2:], [result], node.name)
