"""Work that falls apart along an axis runs piece by piece, so that nothing has to be sliced, turned or joined."""

from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from layoutopt.engine import RESHAPES, Array, Form, Match, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, length, proven, rank, require, resized
from layoutopt.graph.dtypes import FLOATS
from layoutopt.laws.activations import POINTWISE
from layoutopt.laws.columns import PICKERS, picks
from layoutopt.laws.pieces import Cut, Pieces

_MOST_HEADS, _MOST_TERMS = 32, 8
"""Beyond these, the nodes would be too many to read or to compile."""
_MOVES = ("Transpose", *RESHAPES)


@law(
    Form("split_projection", "what is only sliced, such as Q, K and V together, slice by slice", default=False),
    Op(PICKERS, "x", ...),
    "x[2,5,4] W[4,8] B[8]: m = MatMul(x, W)  p = Add(m, B)  r = Reshape(p, [2,5,2,4])"
    "  t = Transpose<perm=[2,0,1,3]>(r)  a = Gather(t, 0)  b = Gather(t, 1)  y = Sub(a, b)",
    "x[1,4,3,3] W[4,4,1,1] K[4,1,2,2] B[4]: c = Conv(x, W, B)  r = Relu(c)  d = Conv<group=4>(r, K)"
    "  a, b = Split<axis=1>(d, [2,2])  y = Sub(a, b)",
    "x[3,4] W[4,4]: g = Gemm(x, W)  a = Slice(g, [0], [2], [1], [1])  b = Slice(g, [2], [4], [1])  y = Sub(a, b)",
    "x[2,4,4] W[4,4] G[4]: m = MatMul(x, W)  s = Add(m, x)  n = LayerNormalization(s, G)  y = Gather<axis=1>(n, 0)",
    "x[2,3] z[2,4]: c = Concat<axis=1>(x, z)  r = Relu(c)  a, y = Split<axis=1>(r, [4,3])",
    shares=True,
)
def split_projection(m: Match, op: Sketch) -> Replacement:
    """What no slice needs, as all tokens but the class token, is not computed at all."""
    pickers, axis, wanted = m.index.readers[m.x], picks(m.root)[0], dict[Value, Array]()
    require(pickers[0] is m.root)
    for picker in pickers:
        require(picker.is_a(*PICKERS) and picker.operand() is m.x and picks(picker)[0] == axis)
        pairs = zip(picker.outputs, picks(picker)[1], strict=True)
        wanted |= {result: at for result, at in pairs if result and m.index.data_readers(result)}
    require(wanted)
    pieces = Pieces(m, op, m.x, Cut.into(axis, length(m.x, axis), wanted.values()), pickers, into_weights=True)
    require(any(not node.is_a(*_MOVES) for node in pieces.region))
    return {old: op.reshape(new, known_shape(old)) for old, new in zip(wanted, pieces.build(), strict=True)}


@law(
    Form("attention_per_head", "attention once per head, with the heads joined at its end", default=False),
    Op("MatMul Div Mul Add", ...),
    "q[2,3,3,4] k[2,3,4,3] v[2,3,3,4] M[3,3,3]: s = MatMul(q, k)  m = Add(s, M)  p = Softmax(m)  o = MatMul(p, v)"
    "  y = Transpose<perm=[0,2,1,3]>(o)",
    "q[2,2,4,3] k[2,2,3,4]: a = Slice(q, [1], [4], [2])  b = Slice(q, [0], [1], [2])  c = Concat<axis=2>(a, b)"
    "  s = MatMul(c, k)  y = Reshape(s, [2,8,4])",
    "p[2,2,3,3] v[2,2,3,4]: t = ReduceSum<keepdims=0>(p, [3])  u = Unsqueeze(t, [3])  d = Mul(p, u)  o = MatMul(d, v)"
    "  y = Reshape(o, [2,24])",
    "x[1,3,4] W[4,4]: m = MatMul(x, W)  r = Reshape(m, [1,3,2,2])  q = Transpose<perm=[0,2,1,3]>(r)"
    "  k = Transpose<perm=[0,2,3,1]>(r)  s = MatMul(q, k)  o = MatMul(s, q)  y = Reshape(o, [1,12])",
    shares=True,
    over=(True, False),
)
def attention_per_head(m: Match, op: Sketch, into_weights: bool) -> Value:
    """The heads are cut from the weights or from their result, and joined along the axis that they merge with."""
    result = m.root.result
    *outer, heads, rows, columns = known_shape(result)
    reader = proven(m.index.only_reader(result))
    require(1 < length(result, -3) <= _MOST_HEADS, reader.is_a(*_MOVES))
    side = -1 if reader.is_a("Transpose") or known_shape(reader.result)[-2:] == (rows, columns) else -2
    pieces = Pieces(m, op, result, Cut.singly(len(outer), length(result, -3)), [], into_weights)
    require(any(node.is_a("MatMul") and node.operand(1).varies and rank(node.result) > 2 for node in pieces.region))
    joined = op.joined([op.reshape(piece, (*outer, rows, columns)) for piece in pieces.build()], side)
    if side == -2:
        return op.reshape(joined, known_shape(result))
    first = len(outer)
    return op.transpose(
        op.reshape(joined, (*outer, rows, heads, columns)), (*range(first), first + 1, first, first + 2)
    )


@law(
    Form("short_sums", "a reduction over a short axis as arithmetic on its slices", default=False),
    Op("ReduceSum ReduceMean ReduceMax", "x"),
    "x[1,6,3,3] g[1,2,3,1,1]: r = Reshape(x, [1,2,3,3,3])  p = Mul(r, g)  y = ReduceSum<keepdims=0>(p, [1])",
    "a[2,1,4] b[2,1,4]: c = Concat<axis=1>(a, b, a)  y = ReduceMean(c, [1])",
    shares=True,
)
def short_sums(m: Match, op: Sketch) -> Value:
    (axis,), shape = m.setting("axes", []), known_shape(m.root.result)
    count = length(m.x, axis)
    require(1 < count <= _MOST_TERMS, m.x.dtype in FLOATS, m.setting("keepdims") in (0, 1), m.opset >= 8)
    require(m.setting("noop_with_empty_axes", 0) in (0, 1))
    terms = Pieces(m, op, m.x, Cut.singly(axis % rank(m.x), count), [m.root], into_weights=True).build()
    inner = [size for at, size in enumerate(known_shape(m.x)) if at != axis % rank(m.x)]
    terms = [op.reshape(term, inner) for term in terms]
    terms = [op.Mul(term, 1 / count) for term in terms] if m.root.is_a("ReduceMean") else terms
    return op.reshape(reduce(op.Max if m.root.is_a("ReduceMax") else op.Add, terms), shape)


@law(
    Form("before_concat", "work on each channel by itself before the Concat of those channels", default=False),
    Op([*POINTWISE, "BatchNormalization", "Conv", "AveragePool", "MaxPool", "GlobalAveragePool"], ...),
    "a[1,2,3,3] b[1,3,3,3] G[5,1,1]: c = Concat<axis=1>(a, b)  y = Mul(c, G)",
    "a[1,2,3,3] b[1,2,3,3] K[4,1,2,2]: c = Concat<axis=1>(a, b)  y = Conv<group=4>(c, K)",
    "a[1,2,3,3] b[1,1,3,3]: c = Concat<axis=1>(a, b)  s = Sigmoid(c)  y = Mul(c, s)",
)
def before_concat(m: Match, op: Sketch) -> Value:
    """There it may fuse with what makes the parts."""
    concat = proven(next((v.producer for v in m.root.inputs if v and v.producer and v.producer.is_a("Concat")), None))
    axis, result = concat.attributes.get("axis") % rank(concat.result), m.root.result
    require(rank(result) == rank(concat.result), length(result, axis) == length(concat.result, axis))
    ends = accumulate((length(value, axis) for value in concat.inputs if value), initial=0)
    cut = Cut.into(axis, length(result, axis), (np.arange(*span) for span in pairwise(ends)))
    pieces = Pieces(m, op, result, cut, [], into_weights=m.root.is_a("Conv"))
    require(concat in pieces.region)
    shapes = (resized(known_shape(result), axis, len(at)) for at in cut.places)
    return op.joined(list(map(op.reshape, pieces.build(), shapes)), axis)
