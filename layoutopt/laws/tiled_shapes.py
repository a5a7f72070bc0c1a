"""Work on a short last axis leaves an NPU's tiles mostly empty. It runs in the shape that the data had before."""

import math

import numpy as np

from layoutopt.engine import RESHAPES, Array, Constant, Form, Match, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.activations import POINTWISE, activation_of, is_activation
from layoutopt.laws.columns import picks
from layoutopt.shapes.contents import slices

FORM = Form("full_tiles", "pointwise operators and sums on a last axis that fills tiles", default=False)


@law(
    FORM,
    Op(POINTWISE, ...),
    "x[1,32,32] z[1,128,8]: r = Reshape(x, [1,128,8])  a = Add(z, r)  y = Relu(a)",
    "x[1,8,32] z[1,8,1,1,2] G[4,1,2]: r = Reshape(x, [1,8,4,4,2])  d = Mul(r, G)  y = Add(z, d)",
    "x[1,8,12] z[1,8,3,1]: r = Reshape(x, [1,8,3,4])  y = Add(r, z)",
    "x[1,32,32]: r = Reshape(x, [1,128,8])  s = Sigmoid(r)  y = Mul(r, s)",
    stage=Stage.FINISH,
    shares=True,
    over=(0, 1),
)
def full_tiles(m: Match, op: Sketch, slot: int) -> Replacement:
    """In the shape from which the operand in this slot comes. The Reshapes around it then meet, and go."""
    maker = proven(m.root.operand(slot).producer)
    require(maker.is_a(*RESHAPES), is_activation(m.root))
    shape, best = fixed_shape(m.root.result), fixed_shape(maker.operand())
    require(best, shape, maker.result.shape == shape)
    if (formula := activation_of(maker.result, m.index))[1:]:  # it is fused only whole
        last = formula[-1].result
        require(m.root is formula[0])
        return {last: op.reshape(op.repeat(formula, {maker.result: maker.operand()})[last], shape)}
    return op.reshape(op.like(m.root, *(v and _fitted(v, shape, best, op) for v in m.root.inputs)), shape)


def _fitted(operand: Value, shape: tuple[int, ...], wide: tuple[int, ...], op: Sketch) -> Value:
    """What broadcasts to `shape`, so that it broadcasts alike to `wide`."""
    if operand.shape == shape or scalar_of(operand) is not None:
        return op.reshape(operand, wide if operand.shape == shape else ())
    cut = proven(next((at for at in range(len(shape)) if math.prod(shape[at:]) == wide[-1]), None))
    own = (1,) * (len(shape) - rank(operand)) + fixed_shape(operand)
    if operand.is_constant:
        require(set(own[:cut]) <= {1})
        return op.derived(operand, lambda numbers: np.broadcast_to(numbers.reshape(own[cut:]), shape[cut:]), wide[-1:])
    period = math.prod(own[cut:])
    require(own[:cut] == shape[:cut])
    rows = op.reshape(operand, (*wide[:-1], period))
    if any(own[at:] == shape[at:] and math.prod(shape[at:]) == period for at in range(len(shape))):
        return op.Tile(rows, [*[1] * (len(wide) - 1), wide[-1] // period])
    require(is_finite(operand), operand.dtype in NPU_FLOATS, len(wide) > 1)
    sources = np.broadcast_to(np.arange(period).reshape(own[cut:]), shape[cut:]).ravel()
    return op.MatMul(rows, op.table((period, wide[-1]), lambda: np.eye(period)[:, sources], operand.dtype))


@law(
    FORM,
    Op([*POINTWISE, "Slice", "Pad"], ...),
    "x[1,9,32]: r = Reshape(x, [1,9,4,8])  s = Slice(r, [1], [9], [1])  y = Tanh(s)",
    "x[1,9,4,8]: p = Pad(x, [0,1,0,0,0,0,0,0])  y = Reshape(p, [1,10,32])",
    stage=Stage.FINISH,
    shares=True,
)
def heads_side_by_side(m: Match, op: Sketch) -> Value:
    """Small heads as one axis, where they are that on the way in or out anyway."""
    node, (*outer, heads, size) = m.root, fixed_shape(m.root.result)
    data = list(filter(None, node.inputs)) if is_activation(node) else [node.operand()]
    require(outer, heads > 1, all(fixed_shape(value)[-2:] == (heads, size) for value in data))
    sources = [v.producer.operand() for v in data if v.producer and v.producer.is_a(*RESHAPES)]
    goals = [reader.result for reader in m.index.readers[node.result] if reader.is_a(*RESHAPES)]
    require(any(fixed_shape(value)[-1:] == (heads * size,) for value in sources + goals))
    merged = [op.reshape(value, (*fixed_shape(value)[:-2], heads * size)) for value in data]
    if node.is_a("Slice"):
        require(all(0 <= axis < len(outer) for axis, *_ in proven(slices(node))))
        result = op.like(node, *merged)
    elif node.is_a("Pad"):
        pads = np.reshape(m.setting("pads"), (2, -1))
        require(m.opset >= 11, not node.input(3), not pads[:, -2:].any())
        result = op.like(node, *merged, op.operand(pads[:, :-1].ravel()))
    else:
        result = op.like(node, *merged)
    return op.reshape(result, (*outer, heads, size))


@law(
    FORM,
    Op("Split", Op(RESHAPES, "wide", name="x"), ...),
    "z[1,5,12]: r = Reshape(z, [1,5,2,6])  a, b = Split<axis=3>(r, [2,4])",
    stage=Stage.FINISH,
)
def parts_of_heads(m: Match, op: Sketch) -> Replacement:
    """A product picks each part from all heads at once."""
    (*_, heads, size), (axis, parts) = fixed_shape(m.x), picks(m.root)
    require(axis == rank(m.x) - 1, heads > 1, length(m.wide, -1) == heads * size, is_finite(m.wide))
    require(m.x.dtype in NPU_FLOATS, all(map(len, parts)), rank(m.wide) > 1)

    def selection(part: Array) -> Value:
        shape = heads * size, heads * len(part)
        return op.table(shape, lambda: np.eye(heads * size).reshape(-1, heads, size)[..., part], m.x.dtype)

    picked = (op.MatMul(m.wide, selection(part)) for part in parts)
    return {old: op.reshape(new, fixed_shape(old)) for old, new in zip(m.root.outputs, picked, strict=True) if old}


@law(
    FORM,
    Op("ReduceSum", Op(RESHAPES, ..., name="x")),
    "z[3,10]: r = Reshape(z, [3,5,2])  y = ReduceSum<keepdims=0>(r, [-1])",
    "z[3,12]: r = Reshape(z, [3,3,4])  y = ReduceSum(r, [1])",
    stage=Stage.FINISH,
)
def sum_as_product(m: Match, op: Sketch) -> Value:
    (*outer, rows, columns), (axis,) = fixed_shape(m.x), m.setting("axes", [])
    require(outer, is_finite(m.x), axis % rank(m.x) >= len(outer))
    require(m.x.dtype in NPU_FLOATS, m.setting("keepdims") in (0, 1), m.setting("noop_with_empty_axes", 0) in (0, 1))
    is_last = axis % rank(m.x) == rank(m.x) - 1
    kept = rows if is_last else columns

    def pattern() -> Array:
        return np.eye(rows).repeat(columns, 0) if is_last else np.tile(np.eye(columns), (rows, 1))

    ones = op.table((rows * columns, kept), pattern, m.x.dtype)
    return op.reshape(op.MatMul(op.reshape(m.x, (*outer, rows * columns)), ones), fixed_shape(m.root.result))


@law(FORM, Op("ReduceSum", "x"), "x[2,3,4]: y = ReduceSum<keepdims=0>(x, [-1])")
def row_sums_as_product(m: Match, op: Sketch) -> Value:
    require(m.setting("axes") in ([-1], [rank(m.x) - 1]), rank(m.x) > 1, m.x.dtype in NPU_FLOATS)
    require(m.setting("keepdims") in (0, 1), m.setting("noop_with_empty_axes", 0) in (0, 1))
    return op.reshape(op.MatMul(m.x, np.ones((length(m.x, -1), 1))), fixed_shape(m.root.result))


@law(
    FORM,
    Op("MatMul", Op(RESHAPES, "wide", name="x"), Constant("w")),
    "z[3,10] W[2,3]: r = Reshape(z, [3,5,2])  y = MatMul(r, W)",
    "z[1,4,6] W[1,2,1]: r = Reshape(z, [1,4,3,2])  y = MatMul(r, W)",
    stage=Stage.FINISH,
)
def groups_side_by_side(m: Match, op: Sketch) -> Value:
    """A layer on each small group of features is one product, with its weight repeated along the diagonal."""
    (*outer, groups, size), (*batch, _, width) = fixed_shape(m.x), fixed_shape(m.w)
    require(outer, set(batch) <= {1}, groups > 1, length(m.wide, -1) == groups * size)
    require(m.x.dtype in NPU_FLOATS, is_finite(m.x), is_finite(m.w))
    shape = groups * size, groups * width
    diagonal = op.derived(m.w, lambda w: np.kron(np.eye(groups, dtype=w.dtype), w.reshape(size, width)), shape)
    return op.reshape(op.MatMul(op.reshape(m.x, (*outer, shape[0])), diagonal), fixed_shape(m.root.result))


@law(
    FORM,
    Op("Add", "x", Op("Pad", "part", "widths", "filler?", name="padded")),
    "x[1,9,4] z[1,8,4]: p = Pad(z, [0,1,0,0,0,0])  y = Add(x, p)",
    stage=Stage.FINISH,
)
def added_in_place(m: Match, op: Sketch) -> Value:
    """To all tokens but a class token. Those that get a zero need no sum, and the others no padded copy."""
    pads, (_, tokens, _) = m.setting("pads", of=m.node("padded")), fixed_shape(m.x)
    require(m.x.shape == m.padded.shape, 0 < pads[1] == sum(map(abs, pads)) < tokens)
    require(not m.get("filler") or scalar_of(m.filler) == 0)
    return op.joined([op.sliced(m.x, 1, 0, pads[1]), op.Add(op.sliced(m.x, 1, pads[1], tokens), m.part)], 1)
