"""Attention without copies of its keys and values, and without passes that change nothing."""

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Constant, Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, proven, require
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
    Op("Where", Op("IsNaN", Op("Softmax", Op("Add", "scores", Constant("mask")), name="p")), Constant("zero"), "p"),
    "x[2,3,4] M[3,4]: s = Add(x, M)  p = Softmax(s)  n = IsNaN(p)  y = Where(n, 0.0, p)",
)
def unguarded_softmax(m: Match, op: Sketch) -> Value:
    """On finite scores, only a row that is all masked gives NaN."""
    mask, maker = np.atleast_1d(m.mask.array()), m.scores.producer
    require(m.setting("axis", of=m.node("p")) in (-1, len(fixed_shape(m.p)) - 1), m.p.shape == m.root.result.shape)
    require(
        np.all(np.abs(mask.max(-1)) < np.finfo(np.float16).max), maker is None or maker.is_a("MatMul", "Mul", "Div")
    )
    return m.p


@lowering(
    "additive_mask",
    "the same, with its mask as numbers to add",
    Op("Attention", "queries", "keys", "data", "mask", ...),
    "base=qnn opset=23 q[1,2,3,4] k[1,2,5,4] m[3,5]: o = Less(m, [9.0,0.0,0.0,0.0,0.0])  y = Attention(q, k, k, o)",
)
def additive_mask(m: Match, op: Sketch) -> Replacement:
    require(m.mask.dtype == TensorProto.BOOL)
    mask = op.Where(m.mask, op.operand(0.0, m.queries.dtype), -np.inf)
    made = op.twin(m.root, [*m.root.inputs[:3], mask, *m.root.inputs[4:]])
    return {old: new for old, new in zip(m.root.outputs, made, strict=True) if old}
