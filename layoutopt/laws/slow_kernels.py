"""Operators that an NPU takes, but runs on a kernel far slower than that of an equal one."""

import math

import numpy as np

from layoutopt.engine import Constant, Form, Match, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.lowering.indexing import with_edges
from layoutopt.laws.moments import REDUCTIONS
from layoutopt.laws.places import moves_to, own_places
from layoutopt.rules.signature import NotProvenError

_FIRST_NORM_OPSET = 17
"""Before it, runtimes fuse a spelled-out LayerNorm only with its Pow."""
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
