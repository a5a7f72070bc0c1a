"""Operators that an NPU takes, but runs on a kernel far slower than that of an equal one."""

import math

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Constant, Form, Match, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.lowering.indexing import with_edges
from layoutopt.laws.lowering.resizing import resized_lines, scales_of
from layoutopt.laws.moments import REDUCTIONS, along_last_axis
from layoutopt.laws.places import moves_to, own_places
from layoutopt.rules.signature import NotProvenError

_FIRST_NORM_OPSET = 17
"""Before it, runtimes fuse a spelled-out LayerNorm only with its Pow."""
_LARGEST_TABLE = 1 << 20
_BY_MAXIMUM = Form("reduce_max", "GlobalMaxPool and ReduceMin by ReduceMax", default=False)


@law(_BY_MAXIMUM, Op("GlobalMaxPool", "x"), "x[2,3,4,5]: y = GlobalMaxPool(x)")
def largest_pixel(m: Match, op: Sketch) -> Value:
    return op.ReduceMax(m.x, axes=list(range(2, rank(m.x))))


@law(_BY_MAXIMUM, Op("ReduceMin", "x"), "x[2,3,4]: y = ReduceMin<keepdims=0>(x, [1])")
def least_as_largest(m: Match, op: Sketch) -> Value:
    require(m.x.dtype in NPU_FLOATS)
    return op.Mul(op.ReduceMax(op.Mul(m.x, -1), axes=m.setting("axes"), keepdims=m.setting("keepdims")), -1)


@law(
    Form("space_to_depth", "the phases of an image, cut by strided Slices, as one SpaceToDepth", default=False),
    Op("Concat", ...),
    "x[1,2,4,6] W[3,8,1,1]: e = Slice(x, [0], [9], [2], [2])  o = Slice(x, [1], [9], [2], [2])"
    "  a = Slice(e, [0], [9], [3], [2])  b = Slice(o, [0], [9], [3], [2])  c = Slice(e, [1], [9], [3], [2])"
    "  d = Slice(o, [1], [9], [3], [2])  s = Concat<axis=1>(a, b, c, d)  y = Conv(s, W)",
)
def space_to_depth(m: Match, op: Sketch) -> Replacement:
    """The Conv behind it takes the channels in their new order."""
    block, conv = math.isqrt(len(m.root.inputs)), proven(m.index.only_reader(m.root.result))
    require(block > 1, conv.is_a("Conv"), conv.operand(1).is_constant, m.setting("group", of=conv) == 1)
    for x, places in moves_to(m.root.result, m, ("Slice",), 4):
        batch, channels, height, width = fixed_shape(x)
        if places.shape == (batch, channels * block**2, height / block, width / block):
            blocks = own_places(x).reshape(batch, channels, height // block, block, width // block, block)
            stacked = blocks.transpose(0, 3, 5, 1, 2, 4).reshape(places.shape)
            order = np.argsort(places[0, :, 0, 0])[np.argsort(np.argsort(stacked[0, :, 0, 0]))]
            require(np.array_equal(places[:, order], stacked), x.dtype in NPU_FLOATS)
            weight = op.Gather(conv.operand(1), order, axis=1)
            return {conv.result: op.like(conv, op.SpaceToDepth(x, blocksize=block), weight)}
    raise NotProvenError


@law(
    Form("even_pool", "a mean over padded windows that counts the padding, times a constant", default=False),
    Op("AveragePool", "x"),
    "x[1,2,4,5]: y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
)
def even_pool(m: Match, op: Sketch) -> Value:
    """Windows with a divisor each of their own have a slow kernel."""
    image, kernel, pads = fixed_shape(m.x, 2), m.setting("kernel_shape"), m.setting("pads", [])
    require(not m.setting("count_include_pad"), any(pads), m.x.dtype in NPU_FLOATS)
    require(m.setting("auto_pad") == "NOTSET", not m.setting("ceil_mode"), set(m.setting("dilations", [1])) == {1})
    pooled = op.like(m.root, m.x, count_include_pad=1)
    shares = op.computed(op.like(proven(pooled.producer), op.operand(np.ones((1, 1, *image), np.float32))))
    require(len(kernel) == 2, shares.all())
    return op.Mul(pooled, 1 / shares)


@law(
    Form("whole_powers", "a small whole power as a product", default=False),
    Op("Pow", "x", Constant("exponent")),
    *(f"x[2,3]: y = Pow(x, {exponent})" for exponent in (2.0, 3.0, 4)),
)
def whole_powers(m: Match, op: Sketch) -> Value:
    exponent = scalar_of(m.exponent)
    require(exponent in (2, 3, 4), m.x.dtype in NPU_FLOATS, m.x.shape == m.root.result.shape)
    require(m.opset >= _FIRST_NORM_OPSET or not any(node.is_a(*REDUCTIONS) for node in m.index.readers[m.root.result]))
    square = op.Mul(m.x, m.x)
    return square if exponent == 2 else op.Mul(square, m.x if exponent == 3 else square)


@law(
    Form("joined_edges", "a reflecting Pad as Slices of the edges and a Concat", default=False),
    Op("Pad", "x", "widths", "filler?"),
    'x[2,3,8]: y = Pad<mode="reflect">(x, [0,0,2,0,0,1])',
)
def joined_edges(m: Match, op: Sketch) -> Value:
    return with_edges(m, op)


@law(
    Form("slice_as_product", "a strided or reversing Slice as a product with zeros and ones", default=False),
    Op("Slice", "x", ...),
    "x[2,5,3]: y = Slice(x, [-1], [-9], [1], [-1])",
    "x[2,3,7]: y = Slice(x, [1], [9], [-1], [2])",
    stage=Stage.FINISH,
)
def slice_as_product(m: Match, op: Sketch) -> Value:
    """Its kernel copies one element at a time. This comes late, as other laws do away with such Slices altogether."""
    (start,), (end,), (step,) = (m.setting(name, [1]) for name in ("starts", "ends", "steps"))
    (axis,) = m.setting("axes", [0])
    places = range(size := length(m.x, axis))[start:end:step]
    require(step != 1, rank(m.x) > 1, len(places) == length(m.root.result, axis))
    require(0 < size * len(places) <= _LARGEST_TABLE, m.x.dtype in NPU_FLOATS, is_finite(m.x))
    table = op.table((size, len(places)), lambda: np.equal.outer(range(size), places), m.x.dtype)
    order = [*(other for other in range(rank(m.x)) if other != axis % rank(m.x)), axis % rank(m.x)]
    rows = op.transpose(m.x, order)
    picked = op.MatMul(op.reshape(rows, (math.prod(fixed_shape(rows)[:-1]), size)) if rank(rows) > 4 else rows, table)
    return op.transpose(op.reshape(picked, (*fixed_shape(rows)[:-1], len(places))), np.argsort(order).tolist())


_UNIT_LENGTH = Form("unit_length", "an L2 normalisation by a LayerNorm of the data and its negative", default=False)


@law(_UNIT_LENGTH, Op("LpNormalization", "x"), "x[2,3,4]: y = LpNormalization<axis=1>(x)", over=(False, True))
def unit_length(m: Match, op: Sketch, by_products: bool) -> Value:
    """Together their mean is 0, so the variance is the mean square. Epsilon only keeps 0 / 0 away."""
    axis = m.setting("axis") % rank(m.x)
    size = length(m.x, axis)
    require(m.setting("p") == 2, m.x.dtype == TensorProto.FLOAT, is_finite(m.x), size > 1, rank(m.x) > 1)

    def normalise(rows: Value) -> Value:
        if by_products:
            both = op.MatMul(rows, op.table((size, 2 * size), lambda: np.kron([1, -1], np.eye(size))))
        else:
            both = op.Concat(rows, op.Mul(rows, -1), axis=-1)
        y = op.LayerNormalization(both, np.full(2 * size, size**-0.5), epsilon=1e-36)
        if by_products:
            return op.MatMul(y, op.table((2 * size, size), lambda: np.eye(2 * size, size)))
        return op.sliced(y, -1, 0, size)

    return along_last_axis(m.x, [axis], normalise, op)


@law(_UNIT_LENGTH, Op("LpNormalization", "x"), "x[2,3,1]: y = LpNormalization(x)")
def unit_number(m: Match, op: Sketch) -> Value:
    require(length(m.x, m.setting("axis")) == 1, m.setting("p") in (1, 2), m.x.dtype in NPU_FLOATS, is_finite(m.x))
    return op.Sign(m.x)


@law(
    Form("resize_as_product", "a Resize of a small image as a product with its pixels", default=False),
    Op("Resize", "x", ...),
    'x[2,3,3,2]: y = Resize(x, "", "", [2,3,7,5])',
    'x[1,2,3,4]: y = Resize<mode="linear">(x, "", [1.0,1.0,2.0,1.5])',
)
def resize_as_product(m: Match, op: Sketch) -> Value:
    (batch, channels, *old), (_, _, *new) = fixed_shape(m.x), fixed_shape(m.root.result)
    require(len(old) == 2, m.x.dtype in NPU_FLOATS, is_finite(m.x), m.setting("mode") != "cubic")
    require(scales_of(m).keys() == {2, 3}, math.prod(old) * math.prod(new) <= _LARGEST_TABLE)
    down, across = (resized_lines(np.eye(size), axis, m, op) for axis, size in enumerate(old, 2))
    matrix = op.table((math.prod(new), math.prod(old)), lambda: np.kron(down, across).T, m.x.dtype)
    pixels = op.reshape(op.transpose(m.x, (0, 2, 3, 1)), (batch, math.prod(old), channels))
    return op.transpose(op.reshape(op.MatMul(matrix, pixels), (batch, *new, channels)), (0, 3, 1, 2))
