"""What the quantiser has to be told about a graph, and what it leaves undone."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper, version_converter

from layoutopt.files.protos import nested_nodes, subgraphs
from layoutopt.quantising.masks import Ranges

_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
_FIRST_OPSET_WITH_LAYER_NORM = 17
_HEADROOM = 2


def with_layer_norms(model: onnx.ModelProto) -> onnx.ModelProto | None:
    """At an opset that has the operator, if the model may spell one out. Quantised step by step, it loses most."""
    opset = next((entry.version for entry in model.opset_import if not entry.domain), _FIRST_OPSET_WITH_LAYER_NORM)
    if opset < _FIRST_OPSET_WITH_LAYER_NORM and {"ReduceMean", "Pow", "Sqrt"} <= {n.op_type for n in model.graph.node}:
        with suppress(RuntimeError, ValueError, version_converter.ConvertError):
            return version_converter.convert_version(model, _FIRST_OPSET_WITH_LAYER_NORM)
    return None


def complete(model: onnx.ModelProto, floats: Collection[str]) -> None:
    """The quantiser knows nodes by name, weights only as initializers, and only tensors whose type is declared."""
    graph = model.graph
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_PLAIN_INITIALIZERS)
    outputs = {info.name for info in graph.output}
    for place in reversed(range(len(graph.node))):
        node = graph.node[place]
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[place]
    names = set[str]()
    for node in graph.node:
        while not node.name or node.name in names:
            node.name += f"{node.op_type}_{len(names)}"
        names.add(node.name)
    declared = outputs | {info.name for info in graph.value_info}
    for name in (name for node in graph.node for name in node.output if name in floats and name not in declared):
        graph.value_info.add(name=name).type.tensor_type.elem_type = onnx.TensorProto.FLOAT


def channel_axes(graph: onnx.GraphProto, convs_only: bool) -> dict[str, int]:
    """The weights that get a scale for each channel. One that is also read in another way is stored again for that."""
    weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    uses: dict[str, dict[int | None, list[onnx.NodeProto]]] = defaultdict(lambda: defaultdict(list))
    for node in graph.node:
        for place, name in enumerate(node.input):
            if name in weights:
                is_weight = place == 1 and (node.op_type.startswith("Conv") or not convs_only)
                uses[name][_channel_axis(node, weights) if is_weight else None].append(node)
    axes = {}
    for name, readers in uses.items():
        for axis in sorted(axis for axis in readers if axis is not None):
            own = name if len(readers) == 1 else f"{name}_along_{axis}"
            axes[own] = axis
            if own != name:
                graph.initializer.append(weights[name])
                graph.initializer[-1].name = own
                for node in readers[axis]:
                    node.input[1] = own
    return axes


def _channel_axis(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> int | None:
    dims, given = weights[node.input[1]].dims, {attribute.name: attribute.i for attribute in node.attribute}
    match node.op_type:
        case "Conv":
            return 0
        case "ConvTranspose" if given.get("group", 1) == 1:
            return 1
        case "MatMul" if len(dims) == 2:
            return 1
        case "Gemm":  # its bias takes the weight's scales, so it must have as many numbers
            axis = 1 - given.get("transB", 0)
            return axis if all(weights[b].dims == [dims[axis]] for b in node.input[2:] if b in weights) else None
    return None


def with_headroom(graph: onnx.GraphProto, ranges: Ranges) -> Ranges:
    """Rounding to 15 bits costs little beside the weights' 8, whereas data beyond the samples' range would be cut off.

    The quantiser drops a Clip and relies on its range. One between whole numbers, as a mask has, stays exact.
    """
    clipped = {node.output[0] for node in graph.node if node.op_type == "Clip"}
    kept = clipped | {name for name, (low, high) in ranges.items() if low % 1 == high % 1 == 0}
    return {
        name: (low, high) if name in kept else (min(low, 0) * _HEADROOM, max(high, 0) * _HEADROOM)
        for name, (low, high) in ranges.items()
    }


def on_sizes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that compute with sizes alone. Rounding those would give wrong shapes."""
    sizes, data, found = set[str](), {info.name for info in graph.input}, []
    for node in graph.node:
        if node.op_type in ("Shape", "Size") or (data.isdisjoint(reads(node)) and sizes.intersection(node.input)):
            sizes.update(node.output)
            found.append(node.name)
        elif data.intersection(reads(node)):
            data.update(node.output)
    return found


def on_infinities(graph: onnx.GraphProto, ranges: Ranges) -> list[str]:
    """The nodes with an operand or a result that no scale covers. Clip's bounds are not quantised."""
    unbounded = {name for name, (low, high) in ranges.items() if not math.isfinite(high - low)}
    floats = (tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT)
    unbounded |= {tensor.name for tensor in floats if not np.isfinite(numpy_helper.to_array(tensor)).all()}
    return [
        node.name
        for node in graph.node
        if unbounded.intersection([*node.input[: 1 if node.op_type == "Clip" else None], *node.output])
    ]


def put_in_order(graph: onnx.GraphProto) -> None:
    """The quantiser appends its nodes, and its own sorting overlooks what subgraphs read."""
    waiting = {name: node for node in graph.node for name in node.output if name}

    def with_makers(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
        if [name for name in node.output if waiting.pop(name, None)]:
            for name in reads(node):
                yield from with_makers(waiting[name]) if name in waiting else ()
            yield node

    ordered = onnx.GraphProto(node=[each for node in graph.node for each in with_makers(node)])
    del graph.node[:]
    graph.node.extend(ordered.node)


def reads(node: onnx.NodeProto) -> list[str]:
    """Its operands, and all that its subgraphs read."""
    nodes = list(nested_nodes([node]))
    handed_on = [info.name for each in nodes for body in subgraphs(each) for info in body.output]
    return [name for each in nodes for name in each.input] + handed_on
