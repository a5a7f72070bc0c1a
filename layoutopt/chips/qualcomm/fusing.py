"""Which pointwise nodes the chip computes as it writes a product's result, and what the others take."""

import math
from itertools import accumulate
from operator import mul

from layoutopt.chips.qualcomm.tiles import (
    CHANNELS,
    LONGEST_KERNEL,
    MOVES,
    ROWS,
    VECTOR,
    Sizes,
    is_flat,
    is_image,
    runs_turned,
    sizes_of,
)
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.laws.fusion import is_in_a_group_norm
from layoutopt.rules.registry import is_pointwise

_CURVES = ("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Swish", "Gelu", "Erf", "QuickGelu")
_BOUNDS = ("Relu", "Clip", "LeakyRelu")
_OWN_KINDS = {"Pow": "power", "Sqrt": "root", "Reciprocal": "root", "Cast": "scalar", "Neg": "scalar", "Abs": "scalar"}
_OWN_KINDS |= dict.fromkeys(["And", "Or", "Not", "Equal", "Where"], "logic")
_LONGEST_FORMULA = 8


def pointwise_kind(node: Node) -> str:
    arrays = _arrays(node)
    source = _source(node.result)
    if node.op_type in (*_CURVES, *_BOUNDS):
        kind = "bound" if node.op_type in _BOUNDS else "gelu" if "Gelu" in node.op_type or node.is_a("Erf") else "curve"
        kind = "tanh" if node.is_a("Tanh") else kind
        if kind == "gelu" and _leaves_gelu_in_tiles(_maker(source)):
            return "tiled_gelu"
        is_fused = _takes_in_activations(source) and (kind == "bound" or not _is_reshaped_inside(source))
        is_fused &= kind == "bound" or not node.fed_by(*_CURVES)  # it takes in only one curve
        return f"fused_{kind}" if is_fused else kind
    if source is not node.result and _is_in_a_formula(node):
        return "fused"
    if not node.is_a("Add", "Sub", "Mul", "Div"):
        return _OWN_KINDS.get(node.op_type, "function")
    if len(arrays) < 2:
        return "fused" if _takes_in_affine(source) else "scalar"
    small, is_sum = min(arrays, key=_size), node.is_a("Add", "Sub")
    if all(value.varies for value in arrays):
        return ("sum" if is_sum else "gate") + ("" if _size(small) == _size(node.result) else "_broadcast")
    (data,), constant = (v for v in arrays if v.varies), next(v for v in arrays if not v.varies)
    is_vector = _size(constant) == max(sizes_of(constant))
    if is_in_a_group_norm(node) or (is_vector and _takes_in_affine(data, constant, is_sum)):
        return "fused"
    is_per_row = sizes_of(constant)[-1] == 1 and len(sizes_of(constant)) < 3
    return ("shift" if is_sum else "scale") + ("_rows" if is_per_row else "" if is_vector else "_table")


def follows_a_conv(node: Node) -> bool:
    """onnxruntime takes a BatchNormalization into its weight."""
    return bool(_conv_weight(_maker(node.operand())))


def reads_flat_data(node: Node) -> bool:
    return all(is_flat(_maker(value)) for value in node.inputs if value and value.varies)


def arrives_channels_last(image: Value, channels: int) -> bool:
    """Whether it is the model's input, stored with its channels last. The compiler has a quick stem for that."""
    while (node := image.producer) and (node.is_a("Pad", *MOVES) or is_pointwise(node)):
        image = max(filter(None, node.inputs), key=lambda value: value.varies)
    return not node and len(sizes := sizes_of(image)) == 4 and sizes[-1] == channels


def rows_of_a_thin_piece(value: Value) -> int:
    """A bound moves up to a cut of channels. On heads that fill no tile, each row beyond 64 is then slow."""
    cut = _maker(value)
    if not (cut and cut.is_a("Split", "Slice") and cut.outputs[0] and len(piece := sizes_of(cut.result)) == 4):
        return 0
    source, whole, stride = cut.operand(), sizes_of(cut.operand()), 1
    while (node := source.producer) and node.is_a("Identity", *RESHAPES):
        source = node.operand()
    if node and node.is_a("Transpose") and (perm := node.attributes.get("perm")):
        # The provider pushes that behind the cut, also through a Reshape that only splits axes.
        turned = sizes_of(source)
        if not _ends(turned) <= _ends(whole):
            return 0
        stride = math.prod(turned[list(perm).index(len(perm) - 1) + 1 :])
    channels = [axis for axis in range(len(whole)) if math.prod(whole[axis + 1 :]) == stride]
    is_thin = any(piece[axis] < min(CHANNELS, whole[axis]) for axis in channels)
    return max(0, max(piece) - VECTOR) * is_thin


def _ends(sizes: Sizes) -> set[int]:
    return set(accumulate(sizes, mul, initial=1))


def _leaves_gelu_in_tiles(maker: Node | None) -> bool:
    """The kernels for lines, dilations and long filters take in no GELU, and on their tiles it is very slow."""
    weight = _conv_weight(maker)
    if not (maker and (weight or maker.is_a("Add")) and (runs_turned(maker) or maker.domain)):
        return False
    get, sizes = maker.attributes.get, sizes_of(maker.result, not maker.domain)
    if max(get("dilations", [1]), default=1) > 1 or max(weight[2:], default=1) > LONGEST_KERNEL:
        return True
    return not is_image(sizes) and math.prod(sizes[-2:-1]) > 1 and max(get("strides", [1]), default=1) == 1


def _conv_weight(node: Node | None) -> Sizes:
    """Of any kind of Conv, also a channels-last one. Other nodes have none."""
    weight = node.input(1) if node and node.op_type.startswith("Conv") else None
    return sizes_of(weight) if weight and len(weight.shape or ()) > 2 else ()


def _size(value: Value) -> int:
    return math.prod(sizes_of(value))


def _arrays(node: Node) -> list[Value]:
    return [value for value in node.inputs if value and (value.varies or _size(value) > 1)]


def _maker(value: Value) -> Node | None:
    """Beyond moves, as an activation goes up through those once layouts are chosen."""
    while value.producer and value.producer.is_a(*MOVES):
        value = value.producer.operand()
    return value.producer


def _source(value: Value, steps: int = _LONGEST_FORMULA) -> Value:
    """The tensor from which pointwise nodes compute the value, with no other operands than scalars."""
    node = value.producer
    is_first = steps == _LONGEST_FORMULA  # a kernel takes in one activation, and no second one behind a Relu
    if node and steps and is_pointwise(node) and (is_first or not (node.op_type in _BOUNDS or _is_a_sum(node))):
        sources = {_source(operand, steps - 1) for operand in _arrays(node)}
        return sources.pop() if len(sources) == 1 else value
    return value


def _is_a_sum(node: Node) -> bool:
    return node.is_a("Add") and all(value and value.varies for value in node.inputs)


def _is_in_a_formula(node: Node) -> bool:
    """Behind the curve of a spelled-out Swish or GELU."""
    nodes = [node]
    for each in nodes:
        if each.op_type in _CURVES:
            return True
        if each.is_a("Add", "Mul") and len(nodes) < _LONGEST_FORMULA:
            nodes += [value.producer for value in _arrays(each) if value.producer]
    return False


def _takes_in_affine(value: Value, vector: Value | None = None, is_bias: bool = False) -> bool:
    maker = _maker(value)
    if weight := _conv_weight(maker):
        return vector is None or _size(vector) == weight[0]
    return bool(maker and maker.is_a("MatMul", "Gemm") and is_bias and vector and sizes_of(vector)[-1] > 1)


def _is_reshaped_inside(value: Value) -> bool:
    """The compiler pads a line that fills no whole rows, and its Slice then stands between the kernel and the curve."""
    node = _maker(value)
    is_line = node and len(sizes_of(node.result)) == 3 and runs_turned(node)
    return bool(node and is_line and sizes_of(node.result)[-1] % ROWS)


def _ends_an_integer_product(node: Node | None) -> bool:
    """The provider makes one float product of it, its Cast, its scale and its bias."""
    for op_type in ("Add", "Mul", "Cast"):
        if node and node.is_a(op_type):
            makers = (value.producer for value in node.inputs if value and value.shape == node.result.shape)
            node = next(filter(None, makers), None)
    return bool(node and node.is_a("MatMulInteger", "ConvInteger"))


def _takes_in_activations(value: Value) -> bool:
    """A product does, a dense or depthwise Conv, and a sum of two tensors, which runs on the matrix unit too."""
    node = _maker(value)
    if _ends_an_integer_product(node):
        return True
    if node and (weight := _conv_weight(node)):
        width, depth, *kernel = weight
        return node.attributes.get("group", 1) == 1 or width <= CHANNELS or (depth == 1 and math.prod(kernel) > 1)
    if node and (node.is_a("Add") or node.op_type.startswith("BatchNormalization")):
        data = [each for each in node.inputs if each and each.varies]
        inner = _maker(data[0]) if data else None
        return len(data) > 1 or bool(inner and not inner.is_a("Add") and _takes_in_activations(data[0]))
    return bool(node and node.is_a("MatMul", "Gemm"))
