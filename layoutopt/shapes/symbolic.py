"""Output shapes where ONNX's inference leaves gaps, which is wherever it would have to compute with a symbol."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

import numpy as np

from layoutopt.algebra.sizes import (
    Expressions,
    Shape,
    Size,
    is_length,
    is_positive,
    note_positive,
    product,
    quotient,
    sample,
    unknown,
)
from layoutopt.graph.model import Node
from layoutopt.rules.contractions import einsum_terms
from layoutopt.rules.signature import NotProvenError, axes_at, labels_of, numbers_at, shape_of
from layoutopt.shapes.contents import elements, slices
from layoutopt.shapes.disputes import POOLS, TO_THE_END, pads_itself, pads_itself_with_dilation, runs_back_to_the_start
from layoutopt.shapes.reshaping import reshaped
from layoutopt.shapes.standard import Partial

Handler: TypeAlias = Callable[[Node, Expressions], Partial]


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


def _flatten(node: Node, expressions: Expressions) -> Partial:
    shape, axis = shape_of(node), node.attributes.get("axis", 1)
    return product(shape[:axis]), product(shape[axis:])


def _concat(node: Node, expressions: Expressions) -> Partial:
    shapes = [shape_of(node, index) for index in range(len(node.inputs))]
    result, axis = list(shapes[0]), node.attributes.get("axis", 0)
    full = next((shape for shape in shapes if is_positive(*shape)), None)
    for other, sizes in enumerate(zip(*shapes, strict=True)):
        if len(set(sizes)) > 1:
            key = ("concat", other, *shapes)
            result[other] = full[other] if full else expressions.named(key, max(map(sample, sizes)))
    result[axis] = reduce(expressions.add, (shape[axis] for shape in shapes))
    return tuple(result)


def _squeeze(node: Node, expressions: Expressions) -> Partial:
    labels = labels_of(node)
    gone = axes_at(node, 1 if node.input(1) else "axes", labels, [])
    if not gone:
        raise NotProvenError
    return tuple(size for label, size in zip(labels, shape_of(node), strict=True) if label not in gone)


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
        if runs_back_to_the_start(end, step):
            result[axis] = unknown(sample(size))
        elif (start, step) != (0, 1) or not (end == size or (isinstance(end, int) and end >= TO_THE_END)):
            typical = len(range(sample(size))[sample(start) : sample(end) : step])
            is_fixed = all(isinstance(number, int) for number in (size, start, end))
            key = ("slice", size, start, end, step)
            result[axis] = typical if is_fixed else expressions.named(key, max(1, typical))
    return tuple(result)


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
        else:
            result[axis] = _scaled(shape[axis], scales[index], expressions)
    return tuple(result)


def _scaled(size: Size, scale: float, expressions: Expressions) -> Size:
    if scale == int(scale):
        return size * int(scale)
    single, double = int(np.float32(sample(size)) * np.float32(scale)), int(sample(size) * scale)
    is_agreed = isinstance(size, int) and single == double
    return single if is_agreed else expressions.named(("scale", size, scale), max(1, single))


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
        starts_inside = isinstance(steps, int) and isinstance(size, int) and steps * stride < size + before
        is_disputed = (get("ceil_mode") and not starts_inside) or pads_itself_with_dilation(node)
        length = expressions.add(steps, 1)
        result.append(made := unknown(sample(length)) if is_disputed else length)
        if weight and node.scope.parent is None:  # a Conv refuses to make an empty image
            note_positive(made, size if slack <= -stride else 1)
    return tuple(result)


def _conv_transpose(node: Node, expressions: Expressions) -> Partial:
    batch, _, *space = shape_of(node)
    weight, get, count = shape_of(node, 1), node.attributes.get, len(space)
    result: list[Size | None] = [batch, weight[1] * get("group", 1)]
    if get("output_shape"):
        return (*result, *[None] * count)
    for axis, size in enumerate(space):
        stride, dilation = get("strides", [1] * count)[axis], get("dilations", [1] * count)[axis]
        extra = get("output_padding", [0] * count)[axis] - sum(get("pads", [0] * 2 * count)[axis::count])
        reach = expressions.add(weight[2 + axis] * dilation, 1 - dilation - stride + extra)
        if not pads_itself(node):
            result.append(expressions.add(size * stride, reach))
        else:
            is_agreed = isinstance(reach, int) and reach >= 0 and not extra
            result.append(size * stride if is_agreed else unknown(sample(size) * stride))
    return tuple(result)


def _depth_to_space(node: Node, expressions: Expressions) -> Partial:
    (batch, channels, height, width), block = shape_of(node), node.attributes.get("blocksize", 1)
    if node.op_type == "DepthToSpace":
        return batch, expressions.divide(channels, block * block), height * block, width * block
    return batch, channels * (block * block), expressions.divide(height, block), expressions.divide(width, block)


def _matmul(node: Node, expressions: Expressions) -> Partial:
    a, b = shape_of(node, 0), shape_of(node, 1)
    return broadcast([a[:-2], b[:-2]], expressions) + a[-2:-1] + b[1:][-1:]


def _einsum(node: Node, expressions: Expressions) -> Partial:
    inputs, output = einsum_terms(node)
    sizes: dict[str, Size] = {}
    for index, term in enumerate(inputs):
        for label, size in zip(term, shape_of(node, index), strict=True):
            sizes[label] = expressions.broadcast(sizes.get(label, 1), size)
    return tuple(map(sizes.get, output))


def with_recurrent_batch(node: Node, shape: Partial | None) -> Partial | None:
    """The initial state of an RNN, GRU or LSTM fixes its batch size."""
    state = node.input(5)
    batch = state.shape[1] if state and state.shape and len(state.shape) == 3 else None
    is_fixed = isinstance(batch, int) and not node.attributes.get("layout")
    return (*shape[:-2], batch, shape[-1]) if shape and is_fixed else shape


def _our_rows(node: Node, expressions: Expressions) -> Partial:
    result: list[Size | None] = list(shape_of(node))
    result[node.attributes.get("axis", 0)] = node.attributes.get("num_segments", product(shape_of(node, 1)))
    return tuple(result)


def _tile(node: Node, expressions: Expressions) -> Partial:
    return tuple(size * repeats for size, repeats in zip(shape_of(node), _elements(node, 1), strict=True))


def _range(node: Node, expressions: Expressions) -> Partial:
    (start,), (limit,), (delta,) = (_elements(node, index) for index in range(3))
    return (_as_length(limit) if (start, delta) == (0, 1) else None,)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv", *POOLS], _window),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _depth_to_space),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["layoutopt.ops.SegmentMax", "layoutopt.ops.BatchReindex"], _our_rows),
    "Concat": _concat,
    "ConstantOfShape": lambda node, expressions: tuple(_elements(node, 0)),
    "ConvTranspose": _conv_transpose,
    "Einsum": _einsum,
    "Expand": lambda node, expressions: broadcast([shape_of(node), tuple(_elements(node, 1))], expressions),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": reshaped,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
}
