"""What the nodes that read an input say about the shapes and values that it may take."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from layoutopt.interface import ports
from layoutopt.interface.ports import Dims, Extents
from layoutopt.verification.running.program import MOVERS, Program, integer_attribute, permutation

_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu", "Where"})
_SHAPE_KEEPING = _BROADCASTING | {
    *("Abs", "Cast", "Clip", "DequantizeLinear", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Log", "Neg", "QuantizeLinear", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt", "Tanh"),
}
_VALUE_KEEPING = MOVERS | {"Cast", "Expand", "Tile", "Slice", "Split", "Gather"}
_ALONG_AN_AXIS = frozenset({"Gather", "GatherElements", "Scatter", "ScatterElements", "BatchReindex"})
_LARGEST_PARAMETER = 64  # elements; inference reads no larger constant


@dataclass(frozen=True)
class IntegerRange:
    """Values in [0, high). Several highs describe coordinates, which lie along the last axis."""

    highs: Extents
    ascending: bool = False
    distinct: bool = False


def expected_shape(program: Program, name: str, rank: int | None) -> tuple[int | None, dict[int, int]]:
    """The rank, and the sizes of some axes, that the nearest Transposes and weights call for."""
    sizes: dict[int, int] = {}
    pending: deque[tuple[str, Extents]] = deque([(name, ())])  # a tensor, and the input's axis behind each of its own
    seen = {name}
    while pending:
        tensor, axes = pending.popleft()
        for node in program.readers.get(tensor, ()):
            weight = next(filter(None, map(program.constant, node.input)), None)
            dims = tuple(weight.dims) if weight else ()
            perm = permutation(node) if node.op_type == "Transpose" else ()
            if rank is None:
                rank = len(perm) or (len(dims) if node.op_type in ("Conv", "ConvTranspose", "Gemm") else 0) or None
            order = axes or tuple(range(rank or 0))
            for axis, size in _sizes_read(node, dims).items():
                if -len(order) <= axis < len(order):
                    sizes.setdefault(order[axis], size)
            if node.output and node.output[0] not in seen:
                seen.add(node.output[0])
                if perm and sorted(perm) == list(range(len(order))):
                    pending.append((node.output[0], tuple(order[axis] for axis in perm)))
                elif node.op_type in _SHAPE_KEEPING:
                    pending.append((node.output[0], axes))
    return rank, sizes


def _sizes_read(node: onnx.NodeProto, weight: Extents) -> dict[int, int]:
    if node.op_type in _BROADCASTING:
        return {axis - len(weight): size for axis, size in enumerate(weight) if size > 1}
    if len(weight) < 2:
        return {}
    return {
        "Conv": {1: weight[1] * integer_attribute(node, "group", 1)},
        "ConvTranspose": {1: weight[0]},
        "MatMul": {-1: weight[-2]},
        "Gemm": {1 - integer_attribute(node, "transA", 0): weight[integer_attribute(node, "transB", 0) % 2]},
    }.get(node.op_type, {})


def downsamples(program: Program) -> bool:
    """Whether strides shrink its free sizes. Tokens are not strided, though the sound made from them may be."""
    sized = filter(ports.has_free_sizes, program.inputs.values())
    if all(ports.dtype_of(kind).name in ("int32", "int64") for kind in sized):
        return False
    attributes = (attribute for node in program.nodes for attribute in node.attribute)
    return any(attribute.name == "strides" and max(attribute.ints, default=1) > 1 for attribute in attributes)


def integer_range(program: Program, name: str, dims_of: Callable[[str], Dims | None]) -> IntegerRange | None:
    """The narrowest range that any reader of an integer input allows."""
    ranges = [_range_read(node, slot, dims_of) for node, slot in _uses(program, name)]
    known = [each for each in ranges if each]
    return min(known, key=lambda each: (not each.ascending, math.prod(each.highs)), default=None)


def _range_read(node: onnx.NodeProto, slot: int, dims_of: Callable[[str], Dims | None]) -> IntegerRange | None:
    if slot != 1:
        return None
    if node.op_type == "SegmentMax":
        return IntegerRange((max(1, integer_attribute(node, "num_segments", 1)),), ascending=True)
    if node.op_type in _ALONG_AN_AXIS or node.op_type in ("GatherND", "ScatterND") or node.op_type.startswith("Reduce"):
        # Of a size that is not known, 2 is a fair guess.
        data = [max(1, size) if isinstance(size, int) else 2 for size in dims_of(node.input[0]) or ()]
        if not data:
            return IntegerRange((2,))
        if node.op_type in _ALONG_AN_AXIS:
            return IntegerRange((data[integer_attribute(node, "axis", 0) % len(data)],))
        if node.op_type.startswith("Reduce"):
            return IntegerRange((len(data),), distinct=True)
        coordinates = tuple(data[integer_attribute(node, "batch_dims", 0) :]) or (1,)
        return IntegerRange(coordinates, distinct=node.op_type == "ScatterND")
    return None


def is_divisor(program: Program, name: str) -> bool:
    return any(node.op_type in ("Div", "Mod") and slot == 1 for node, slot in _uses(program, name))


def reshaped_tensor(program: Program, name: str) -> str | None:
    """The tensor whose new shape the input is."""
    readers = program.readers.get(name, ())
    return next((node.input[0] for node in readers if node.op_type == "Reshape" and node.input[1:] == [name]), None)


def switch_value(program: Program, name: str) -> int | None:
    """The constant that the input is tested against, as in `if rate == 16000`."""
    for node, slot in _uses(program, name):
        other = program.constant(node.input[1 - slot]) if node.op_type == "Equal" else None
        if other and math.prod(other.dims) == 1 and other.data_location != other.EXTERNAL:
            return int(numpy_helper.to_array(other).item())
    return None


def _uses(program: Program, name: str) -> Iterator[tuple[onnx.NodeProto, int]]:
    """Each node that reads the input's values, wherever they were moved, with the slot in which it does."""
    pending = [name]
    while pending:
        tensor = pending.pop()
        for node in program.readers.get(tensor, ()):
            yield from ((node, slot) for slot, operand in enumerate(node.input) if operand == tensor)
            if node.op_type in _VALUE_KEEPING and node.input[0] == tensor:
                pending += filter(None, node.output)


def infer_types(program: Program, shapes: Mapping[str, Dims]) -> dict[str, onnx.TypeProto]:
    """What ONNX's inference finds for inputs of the given shapes. The weights stay behind."""
    model = onnx.ModelProto()
    model.CopyFrom(program.header)
    graph = model.graph
    graph.node.extend(program.nodes)
    for name, kind in program.inputs.items():
        if name in shapes and kind.HasField("tensor_type"):
            kind = helper.make_tensor_type_proto(ports.tensor_type(kind).elem_type, shapes[name])
        graph.input.add(name=name, type=kind)
    for name, tensor in program.initializers.items():
        if name in program.inputs:
            continue
        graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        if math.prod(tensor.dims) <= _LARGEST_PARAMETER and tensor.data_location != tensor.EXTERNAL:
            graph.initializer.append(tensor)
    try:
        graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        graph.ClearField("value_info")  # the inputs alone are still worth knowing
    return {value.name: value.type for value in [*graph.input, *graph.value_info]}
