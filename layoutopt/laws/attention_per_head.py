"""Attention runs once per head, on tensors of rank 3. Its Splits and its Concat copy, so it has to earn its place."""

from contextlib import suppress

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, known_shape, length, proven, rank, require
from layoutopt.laws.attention import without_repeats
from layoutopt.rules.registry import is_pointwise
from layoutopt.rules.signature import NotProvenError

_MOST_HEADS, _MOST_STEPS = 64, 8


@law(
    Form("attention_per_head", "attention once per head, between Splits and a Concat that copy", default=False),
    Op("MatMul", "queries", "keys", name="scores"),
    "q[2,3,3,4] k[2,3,4,3] v[2,3,3,4] M[3,3,3]: s = MatMul(q, k)  m = Add(s, M)  p = Softmax(m)  y = MatMul(p, v)",
    "q[1,4,5,3] k[1,4,3,5] v[1,2,5,3]: u = Unsqueeze(v, [2])  e = Expand(u, [1,2,2,5,3])  r = Reshape(e, [1,4,5,3])"
    "  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, r)",
    shares=True,
)
def attention_per_head(m: Match, op: Sketch) -> Replacement:
    heads, steps = length(m.scores, 1), _steps(m)
    mixing = proven(m.index.only_reader(steps[-1].result))
    require(mixing.is_a("MatMul"), mixing.operand() is steps[-1].result, 1 < heads <= _MOST_HEADS)
    require(any(step.is_a("Softmax") for step in steps), m.index.is_closed([*steps, m.root, mixing], [mixing.result]))
    turned = m.keys.producer
    is_turned = turned and turned.is_a("Transpose") and turned.attributes.get("perm") == [0, 1, 3, 2]
    keys = turned.operand() if turned and is_turned else op.transpose(m.keys, (0, 1, 3, 2))
    parts = {value: _heads_of(value, heads, m, op) for value in (m.queries, mixing.operand(1))}
    parts[m.keys] = [op.transpose(key, (0, 2, 1)) for key in _heads_of(keys, heads, m, op)]
    for node in (m.root, *steps, mixing):
        parts |= {value: _slices_of(value, heads, op) for value in node.inputs if value and value not in parts}
        changes = {"axis": -1} if node.is_a("Softmax") else {}
        operands = [[value and parts[value][head] for value in node.inputs] for head in range(heads)]
        parts[node.result] = [op.like(node, *inputs, **changes) for inputs in operands]
    batch, _, tokens, size = known_shape(mixing.result)
    merged = op.reshape(op.joined(parts[mixing.result], 2), (batch, tokens, heads, size))
    return {mixing.result: op.transpose(merged, (0, 2, 1, 3))}


def _steps(m: Match) -> list[Node]:
    """From the scores to the weights: the Softmax, with any scales, masks and biases."""
    steps, pending = list[Node](), list(m.index.readers[m.scores])
    while pending and len(steps) < _MOST_STEPS:
        node = pending.pop(0)
        is_softmax = node.is_a("Softmax") and m.setting("axis", of=node) in (-1, 3)
        if (is_softmax or is_pointwise(node)) and len(node.outputs) == 1 and node.result.shape == m.scores.shape:
            steps = [*(step for step in steps if step is not node), node]
            pending += m.index.readers[node.result]
    return steps


def _heads_of(value: Value, heads: int, m: Match, op: Sketch) -> list[Value]:
    """`[batch, heads, tokens, size]` as one `[batch, tokens, size]` per head, cut from the last axis."""
    with suppress(NotProvenError):
        value = without_repeats(value, m)
    count, tokens, size = fixed_shape(value, 1)
    merged = op.reshape(op.transpose(value, (0, 2, 1, 3)), (known_shape(value)[0], tokens, count * size))
    return [piece for piece in op.split(merged, 2, count) for _ in range(heads // count)]


def _slices_of(value: Value, heads: int, op: Sketch) -> list[Value]:
    """Of a mask, a bias or a scale, which broadcasts."""
    if rank(value) < 3:
        return [value] * heads
    rest, count = (*known_shape(value)[:-3], *fixed_shape(value, -2)), length(value, -3)
    pieces = [op.sliced(value, -3, at, at + 1) for at in range(count)] if value.weight else op.split(value, -3, count)
    return [op.reshape(piece, rest) for piece in pieces] * (heads // count)
