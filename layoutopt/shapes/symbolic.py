"""Output shapes where ONNX's inference leaves gaps, which is wherever it would have to compute with a symbol."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

from layoutopt.algebra.sizes import Expressions, Shape, Size, is_length, product, quotient, sample, unknown
from layoutopt.graph.model import Node
from layoutopt.rules.signature import NotProvenError, numbers_at, shape_of
from layoutopt.shapes.contents import elements, slices
from layoutopt.shapes.standard import Partial

Handler: TypeAlias = Callable[[Node, Expressions], Partial]
_TO_THE_END = 2**31 - 1


def _elements(node: Node, index: int) -> list[Size]:
    found = elements(node.input(index))
    if found is None:
        raise NotProvenError
    return found


def broadcast(shapes: Iterable[Shape], expressions: Expressions) -> Shape:
    def pair(a: Shape, b: Shape) -> Shape:
        a, b = (1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b
        return tuple(map(expressions.broadcast, a, b))

    return reduce(pair, shapes, ())


def _as_length(size: Size) -> Size | None:
    return size if is_length(size) else None


def _reshape(node: Node, expressions: Expressions) -> Partial:
    asked = _elements(node, 1)
    old = node.operand().shape
    if not node.attributes.get("allowzero"):
        asked = [old[axis] if size == 0 and old and axis < len(old) else size or -2 for axis, size in enumerate(asked)]
    new = [_as_length(size) for size in asked]
    if old is not None and new.count(None) == 1:  # whether it says -1 or not, only one size fits
        known = product(size for size in new if size is not None)
        rest = quotient(product(old), known)
        typical = max(1, sample(product(old)) // max(1, sample(known)))
        new[new.index(None)] = expressions.named(("/", product(old), known), typical, old) if rest is None else rest
    return tuple(new)


def _flatten(node: Node, expressions: Expressions) -> Partial:
    shape, axis = shape_of(node), node.attributes.get("axis", 1)
    return product(shape[:axis]), product(shape[axis:])


def _concat(node: Node, expressions: Expressions) -> Partial:
    shapes = [shape_of(node, index) for index in range(len(node.inputs))]
    result, axis = list(shapes[0]), node.attributes.get("axis", 0)
    result[axis] = reduce(expressions.add, (shape[axis] for shape in shapes))
    return tuple(result)


def _split(node: Node, expressions: Expressions) -> Partial:
    result: list[Size | None] = list(shape_of(node))
    axis = node.attributes.get("axis", 0)
    is_even = not node.input(1) and not node.attributes.get("split")
    result[axis] = quotient(shape_of(node)[axis], len(node.outputs)) if is_even else None
    return tuple(result)


def _slice(node: Node, expressions: Expressions) -> Partial:
    result, ranges = list(shape_of(node)), slices(node)
    if ranges is None:
        return (None,) * len(result)
    for axis, start, end, step in ranges:
        size = result[axis]
        if _runs_back_to_the_start(end, step):
            result[axis] = unknown(sample(size))
        elif (start, step) != (0, 1) or not (end == size or (isinstance(end, int) and end >= _TO_THE_END)):
            typical = len(range(sample(size))[sample(start) : sample(end) : step])
            is_fixed = all(isinstance(number, int) for number in (size, start, end))
            key = ("slice", size, start, end, step)
            result[axis] = typical if is_fixed else expressions.named(key, max(1, typical), [size, start, end])
    return tuple(result)


def _runs_back_to_the_start(end: Size, step: int) -> bool:
    """So onnxruntime reads it. To ONNX, such a slice is empty."""
    return step < 0 and isinstance(end, int) and end >= _TO_THE_END


def _pad(node: Node, expressions: Expressions) -> Partial:
    result = list(shape_of(node))
    pads = node.attributes.get("pads") or elements(node.input(1))
    axes = numbers_at(node, 3) if node.input(3) else range(len(result))
    if pads is None or axes is None:
        return (None,) * len(result)
    for index, axis in enumerate(axes):
        result[axis] = expressions.add(result[axis], expressions.add(pads[index], pads[index + len(axes)]))
    return tuple(result)


def _resize(node: Node, expressions: Expressions) -> Partial:
    shape = shape_of(node)
    result: list[Size | None] = list(shape)
    axes = node.attributes.get("axes") or range(len(shape))
    scales = node.attributes.get("scales") or numbers_at(node, min(2, len(node.inputs) - 1))
    stretches = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    sizes = elements(node.input(3)) if stretches else None
    for index, axis in enumerate(axes):
        if sizes:
            result[axis] = sizes[index]
        elif not scales or _crops(node):
            result[axis] = None
        elif scales[index] == int(scales[index]):
            result[axis] = shape[axis] * int(scales[index])
        else:
            typical = max(1, int(sample(shape[axis]) * scales[index]))
            result[axis] = expressions.named(("scale", shape[axis], scales[index]), typical, [shape[axis]])
    return tuple(result)


def _crops(node: Node) -> bool:
    return bool(node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize")


def _window(node: Node, expressions: Expressions) -> Partial:
    """Conv and the pools."""
    batch, channels, *space = shape_of(node)
    get, count = node.attributes.get, len(space)
    weight = shape_of(node, 3 if node.op_type == "QLinearConv" else 1) if "Conv" in node.op_type else None
    kernel = get("kernel_shape") or (weight or ())[2:]
    pads, mode = get("pads", [0] * 2 * count), get("auto_pad", "NOTSET")
    result: list[Size | None] = [batch, weight[0] if weight else channels]
    for axis, size in enumerate(space):
        stride, dilation = get("strides", [1] * count)[axis], get("dilations", [1] * count)[axis]
        if not isinstance(reach := kernel[axis], int):
            raise NotProvenError
        before, after = (pads[axis], pads[axis + count]) if mode == "NOTSET" else (0, 0)
        slack = -1 if mode.startswith("SAME") else before + after - (reach - 1) * dilation - 1
        steps = expressions.divide(expressions.add(size, slack + (stride - 1) * get("ceil_mode", 0)), stride)
        # Rounding up can start a window in the padding. Runtimes and opsets disagree on whether that one counts.
        is_disputed = get("ceil_mode") and not (
            isinstance(steps, int) and isinstance(size, int) and steps * stride < size + before
        )
        length = expressions.add(steps, 1)
        result.append(unknown(sample(length)) if is_disputed else length)
    return tuple(result)


def _conv_transpose(node: Node, expressions: Expressions) -> Partial:
    batch, _, *space = shape_of(node)
    weight, get, count = shape_of(node, 1), node.attributes.get, len(space)
    if get("auto_pad", "NOTSET") != "NOTSET" or get("output_shape"):
        return (batch, *[None] * (count + 1))
    result = [batch, weight[1] * get("group", 1)]
    for axis, size in enumerate(space):
        stride, dilation = get("strides", [1] * count)[axis], get("dilations", [1] * count)[axis]
        extra = get("output_padding", [0] * count)[axis] - sum(get("pads", [0] * 2 * count)[axis::count])
        reach = expressions.add(weight[2 + axis] * dilation, 1 - dilation - stride + extra)
        result.append(expressions.add(size * stride, reach))
    return tuple(result)


def _depth_to_space(node: Node, expressions: Expressions) -> Partial:
    (batch, channels, height, width), block = shape_of(node), node.attributes.get("blocksize", 1)
    if node.op_type == "DepthToSpace":
        return batch, expressions.divide(channels, block * block), height * block, width * block
    return batch, channels * (block * block), expressions.divide(height, block), expressions.divide(width, block)


def _matmul(node: Node, expressions: Expressions) -> Partial:
    a, b = shape_of(node, 0), shape_of(node, 1)
    return broadcast([a[:-2], b[:-2]], expressions) + a[-2:-1] + b[1:][-1:]


def _our_rows(node: Node, expressions: Expressions) -> Partial:
    result: list[Size | None] = list(shape_of(node))
    result[node.attributes.get("axis", 0)] = node.attributes.get("num_segments", product(shape_of(node, 1)))
    return tuple(result)


def _tile(node: Node, expressions: Expressions) -> Partial:
    return tuple(size * repeats for size, repeats in zip(shape_of(node), _elements(node, 1), strict=True))


def _range(node: Node, expressions: Expressions) -> Partial:
    (start,), (limit,), (delta,) = (_elements(node, index) for index in range(3))
    return (_as_length(limit) if (start, delta) == (0, 1) else None,)


POOLS = ("AveragePool", "LpPool", "MaxPool")
HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv", *POOLS], _window),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _depth_to_space),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["layoutopt.ops.SegmentMax", "layoutopt.ops.BatchReindex"], _our_rows),
    "Concat": _concat,
    "ConstantOfShape": lambda node, expressions: tuple(_elements(node, 0)),
    "ConvTranspose": _conv_transpose,
    "Expand": lambda node, expressions: broadcast([shape_of(node), tuple(_elements(node, 1))], expressions),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Tile": _tile,
}


def _recurrent(node: Node, shape: Partial | None) -> Partial | None:
    """The initial state fixes the batch size."""
    state = node.input(5)
    batch = state.shape[1] if state and state.shape and len(state.shape) == 3 else None
    is_fixed = shape and isinstance(batch, int) and not node.attributes.get("layout")
    return (*shape[:-2], batch, shape[-1]) if shape and is_fixed else shape


def _unless_backwards(node: Node, shape: Partial | None) -> Partial | None:
    return None if any(_runs_back_to_the_start(end, step) for _, _, end, step in slices(node) or ()) else shape


# Where ONNX's answer is not the runtime's, or not all that can be known. None leaves it to the handler.
CORRECTIONS: dict[str, Callable[[Node, Partial | None], Partial | None]] = {
    **dict.fromkeys(POOLS, lambda node, shape: None if node.attributes.get("ceil_mode") else shape),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    "Resize": lambda node, shape: None if _crops(node) else shape,
    "Slice": _unless_backwards,
}
