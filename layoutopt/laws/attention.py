"""Attention without copies of its keys and values, and without passes that change nothing."""

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, proven, rank, require
from layoutopt.laws.lowering import lowering
from layoutopt.laws.places import moves_to, own_places
from layoutopt.rules.signature import NotProvenError

_GROUPED = "u = Unsqueeze(k, [2])  e = Expand(u, [2,2,3,5,4])  r = Reshape(e, [2,6,5,4])  "


@law(
    Form("grouped_queries", "the heads that share a key as rows of one product, with no copy of it", default=False),
    Op("MatMul", "queries", "keys"),
    "q[2,6,3,4] k[2,2,5,4]:" + _GROUPED + "t = Transpose<perm=[0,1,3,2]>(r)  s = Mul(t, 0.5)  y = MatMul(q, s)",
    "q[2,6,1,5] k[2,2,5,4]:" + _GROUPED + "y = MatMul(q, r)",
)
def grouped_queries(m: Match, op: Sketch) -> Value:
    (batch, heads, rows, depth), keys, steps = fixed_shape(m.queries), m.keys, list[Node]()
    while (node := keys.producer) and (_scales(keys) or node.attributes.get("perm") == [0, 1, 3, 2]):
        steps.insert(0, node)
        keys = node.operand()
    shared = without_repeats(keys, m)
    count = fixed_shape(shared)[1]
    require(fixed_shape(keys)[:2] == (batch, heads))
    grouped = op.reshape(m.queries, (batch, count, heads // count * rows, depth))
    return op.reshape(op.MatMul(grouped, op.repeat(steps, {keys: shared})[m.keys]), fixed_shape(m.root.result))


@law(grouped_queries.form, Op("MatMul", "queries", "keys"), "q[2,3,4,5] k[2,1,5,6]: y = MatMul(q, k)")
def one_key_for_all(m: Match, op: Sketch) -> Value:
    require(rank(m.queries) == rank(m.keys) == 4, m.keys.varies)
    batch, heads, rows, depth = fixed_shape(m.queries)
    require(heads > 1, fixed_shape(m.keys)[:2] == (batch, 1))
    grouped = op.reshape(m.queries, (batch, 1, heads * rows, depth))
    return op.reshape(op.MatMul(grouped, m.keys), fixed_shape(m.root.result))


def _scales(value: Value) -> bool:
    node = proven(value.producer)
    return node.is_a("Mul", "Div") and node.operand(1).is_constant and node.operand(1).shape in ((), (1,))


def without_repeats(value: Value, m: Match) -> Value:
    """Grouped queries read each head of K and V several times in a row."""
    for source, places in moves_to(value, m, ("Expand", "Tile"), 4):
        repeats = places.shape[1] // fixed_shape(source)[1]
        if repeats > 1 and np.array_equal(places, own_places(source).repeat(repeats, 1)):
            return source
    raise NotProvenError


@law(
    grouped_queries.form,
    Op("Attention", "queries", "keys", "data", ...),
    "opset=23 q[2,6,3,4] k[2,2,5,4]:" + _GROUPED + "y = Attention(q, r, r)",
)
def grouped_by_itself(m: Match, op: Sketch) -> Value:
    require(not any(m.root.inputs[4:]), not any(m.root.outputs[1:]), not m.setting("kv_num_heads"))
    return op.like(m.root, m.queries, without_repeats(m.keys, m), without_repeats(m.data, m))


@law(
    Form("unguarded_softmax", "a Softmax without its guard against rows that are wholly masked", default=False),
    Op("Where", Op("IsNaN", Op("Softmax", ..., name="p")), "filler", "p"),
    "x[2,3,4] M[3,4]: s = Add(x, M)  p = Softmax(s)  n = IsNaN(p)  y = Where(n, 0.0, p)",
    stage=Stage.RECOGNISE,
)
def unguarded_softmax(m: Match, op: Sketch) -> Value:
    """Only a row that is all minus infinity gives NaN."""
    require(m.p.shape == m.root.result.shape, is_finite(m.p))
    return m.p


@lowering(
    "additive_mask",
    "the same operator with its mask as numbers to add",
    Op("Attention", "queries", "keys", "data", "mask", ...),
    "base=qnn opset=23 q[1,2,3,4] k[1,2,5,4] m[3,5]: o = Less(m, [9.0,0.0,0.0,0.0,0.0])  y = Attention(q, k, k, o)",
    "base=qnn opset=23 q[1,6,8] m:bool[1,2,6,6]: y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(q, q, q, m)",
)
def additive_mask(m: Match, op: Sketch) -> Replacement:
    require(m.mask.dtype == TensorProto.BOOL)
    mask = op.Where(m.mask, op.operand(0.0, m.queries.dtype), -np.inf)
    made = op.twin(m.root, [*m.root.inputs[:3], mask, *m.root.inputs[4:]])
    made[0] = _without_masked_rows(made[0], m, op)
    return {old: new for old, new in zip(m.root.outputs, made, strict=True) if old}


def _without_masked_rows(result: Value, m: Match, op: Sketch) -> Value:
    """A query that may see no key gives zeros. On a chip without infinities it would see them all."""
    (queries, _), keys = fixed_shape(m.queries, -2), length(m.mask, -1)
    is_causal, past = m.setting("is_causal") == 1, m.root.input(4)
    seen = np.tri(queries, keys, length(past, -2) if past else 0) if is_causal else np.ones(1)
    if m.mask.is_constant:
        flags = op.operand((m.mask.array() * seen).max(-1, keepdims=True), result.dtype)
        if flags.array().all():
            return result
    else:
        mask = op.cast(m.mask, result.dtype)
        flags = op.ReduceMax(op.Mul(mask, seen) if is_causal else mask, axes=[-1])
    if rank(result) == 4:
        return op.Mul(result, flags)
    (batch, _, width), heads = fixed_shape(result), m.setting("q_num_heads")
    flags = op.transpose(op.reshape(flags, (1,) * (4 - rank(flags)) + known_shape(flags)), (0, 2, 1, 3))
    return op.reshape(op.Mul(op.reshape(result, (batch, queries, heads, width // heads)), flags), known_shape(result))
