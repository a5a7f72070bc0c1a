"""The domain `layoutopt.nhwc`: each function is a standard operator between two Transposes.

A function is named after the operator and the number of spatial axes, such as `Conv2d`. It takes the operator's
inputs in their order. As a call cannot skip an input, `Resize2d_03` is the one that takes only inputs 0 and 3.
"""

import re
from dataclasses import replace

import onnx
from onnx import helper

from layoutopt.algebra import orders
from layoutopt.graph.model import Node, Value
from layoutopt.rules.schemas import schema_of

DOMAIN = "layoutopt.nhwc"
VERSION = 1
SPATIAL_OPERATORS = (
    *("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"),
    *("AveragePool", "LpPool", "MaxPool", "MaxRoiPool", "GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN"),
    *("Resize", "Upsample", "DepthToSpace", "SpaceToDepth", "RoiAlign", "GridSample"),
)
OPERATORS = (*SPATIAL_OPERATORS, "PRelu")
_NAME = re.compile(rf"({'|'.join(OPERATORS)})([123])d(?:_(\d+))?(WithIndices)?")


def make_call(node: Node, rank: int) -> None:
    """Turns a standard operator, whose image and results are channels-last, into the call for it."""
    given = [index for index, value in enumerate(node.inputs) if value]
    gaps = "" if given == list(range(len(given))) else "_" + "".join(map(str, given))
    node.inputs, node.outputs = list(filter(None, node.inputs)), list(filter(None, node.outputs))
    node.domain, node.op_type = DOMAIN, f"{node.op_type}{rank - 2}d{gaps}{'WithIndices' if node.outputs[1:] else ''}"


def image_rank(call: Node) -> int | None:
    match = _NAME.fullmatch(call.op_type) if call.domain == DOMAIN and call.input(0) else None
    return int(match[2]) + 2 if match else None


def standard_operator(call: Node) -> Node | None:
    """The operator that a call stands for, still with the call's channels-last operands."""
    match = _NAME.fullmatch(call.op_type)
    if not match or not call.input(0):
        return None
    inputs: list[Value | None] = list(call.inputs)
    if match[3]:
        given = dict(zip(map(int, match[3]), call.inputs, strict=False))
        inputs = [given.get(index) for index in range(max(given) + 1)]
    return replace(call, op_type=match[1], domain="", inputs=inputs, outputs=list(call.outputs), members=())


def definition(name: str, opset: int) -> onnx.FunctionProto | None:
    match = _NAME.fullmatch(name)
    if not match or not (schema := schema_of(match[1], opset)):
        return None
    vector = orders.channels_last(int(match[2]) + 2)
    given = [int(digit) for digit in match[3]] if match[3] else range(len(schema.inputs))
    inputs = [schema.inputs[index].name if index in given else "" for index in range(max(given) + 1)]
    outputs = [output.name for output in schema.outputs[: 2 if match[4] else 1]]
    operator = helper.make_node(match[1], [f"{inputs[0]}_first", *inputs[1:]], [f"{out}_first" for out in outputs])
    for key, attribute in sorted(schema.attributes.items()):
        operator.attribute.add(name=key, ref_attr_name=key, type=int(attribute.type))  # type: ignore[call-overload]
    body = [
        helper.make_node("Transpose", inputs[:1], operator.input[:1], perm=orders.invert(vector)),
        operator,
        *(helper.make_node("Transpose", [f"{out}_first"], [out], perm=vector) for out in outputs),
    ]
    arguments = list(filter(None, inputs))
    return helper.make_function(
        DOMAIN, name, arguments, outputs, body, [helper.make_opsetid("", opset)], sorted(schema.attributes)
    )
