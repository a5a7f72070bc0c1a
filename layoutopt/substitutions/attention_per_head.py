"""Attention runs once per head, on tensors of rank 3. Its Splits and its Concat copy, so it has to earn its place."""

from typing import NamedTuple

import numpy as np

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Shape, fixed
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import matches, op
from layoutopt.graph.model import Node, Value
from layoutopt.graph.pieces import FIRST_OPSET, joined, length, split
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.registry import is_pointwise
from layoutopt.rules.signature import result_shape, shape_of
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

_HEAD = 1
_MOST_HEADS, _MOST_STEPS = 64, 8
_REPEATED = op("Reshape", op("Expand", op("Unsqueeze Reshape", "shared", name="spaced")))


class _Attention(NamedTuple):
    scores: Node
    steps: list[Node]
    """From the scores to the weights: the Softmax, with any scales, masks and biases."""
    mixing: Node
    heads: int


def _find(scores: Node, index: Index, limits: Limits) -> _Attention | None:
    shape = result_shape(scores)
    if scores.domain or len(shape) != 4 or not fixed(shape[1:]) or limits.opset < FIRST_OPSET:
        return None
    steps, pending, heads = list[Node](), list(index.readers[scores.result]), length(scores.result, _HEAD)
    while pending and len(steps) < _MOST_STEPS:
        node = pending.pop(0)
        is_softmax = node.is_a("Softmax") and node.attributes.get("axis", -1 if limits.opset >= 13 else 1) in (-1, 3)
        if (is_softmax or is_pointwise(node)) and len(node.outputs) == 1 and node.result.shape == shape:
            steps = [*(step for step in steps if step is not node), node]
            pending += index.readers[node.result]
    mixing = index.only_reader(steps[-1].result) if any(step.is_a("Softmax") for step in steps) else None
    if not (mixing and mixing.is_a("MatMul") and mixing.operand() is steps[-1].result and 1 < heads <= _MOST_HEADS):
        return None
    nodes = [scores, *steps, mixing]
    operands = [shape_of(node, slot) for node in nodes for slot, value in enumerate(node.inputs) if value]
    is_plain = all(fixed(sizes[-3:]) is not None and 0 not in sizes for sizes in operands)
    is_heads = {len(shape_of(node, slot)) for node in (scores, mixing) for slot in (0, 1)} == {4}
    is_apart = index.is_closed(nodes, [mixing.result]) and all(node.scope is scores.scope for node in nodes)
    is_free = is_apart and not borders_quantisers(nodes, index)
    return _Attention(scores, steps, mixing, heads) if is_plain and is_heads and is_free else None


def _without_repeats(value: Value) -> Value:
    """Grouped queries read each head of K and V several times in a row."""
    for match in matches(_REPEATED, value):
        shared, shape = match["shared"].shape or (), value.shape or ()
        is_same = (*shared[:1], *shared[2:]) == (*shape[:1], *shape[2:]) and fixed(shared[1:])
        if is_same and match["spaced"].shape == (*shared[:2], 1, *shared[2:]):
            return match["shared"]
    return value


def _heads_of(value: Value, heads: int, editor: Editor) -> list[Value]:
    """`[batch, heads, tokens, size]` as one `[batch, tokens, size]` per head, cut from the last axis."""
    value = _without_repeats(value)
    batch, count, tokens, size = value.shape or ()
    merged = editor.reshape(editor.transpose(value, (0, 2, 1, 3)), (batch, tokens, count * size))
    pieces = split(editor, merged, 2, length(value, _HEAD))
    return [piece for piece in pieces for _ in range(heads // len(pieces))]


def _slices_of(value: Value, heads: int, editor: Editor) -> list[Value]:
    """Of a mask, a bias or a scale, which broadcasts."""
    shape = value.shape or ()
    if len(shape) < 3:
        return [value] * heads
    rest: Shape = (*shape[:-3], *shape[-2:])
    if shape[-3] == 1:
        return [editor.reshape(value, rest)] * heads
    if value.is_constant:
        return [editor.array(np.take(value.array(), head, -3), value, "head") for head in range(heads)]
    return [editor.reshape(piece, rest) for piece in split(editor, value, len(shape) - 3, heads)]


def _apply(attention: _Attention, editor: Editor) -> None:
    scores, steps, mixing, heads = attention
    turned = scores.operand(1).producer
    is_turned = turned and turned.is_a("Transpose") and turned.attributes.get("perm") == [0, 1, 3, 2]
    keys = turned.operand() if turned and is_turned else editor.transpose(scores.operand(1), (0, 1, 3, 2))
    parts = {
        scores.operand(0): _heads_of(scores.operand(0), heads, editor),
        mixing.operand(1): _heads_of(mixing.operand(1), heads, editor),
        scores.operand(1): [editor.transpose(key, (0, 2, 1)) for key in _heads_of(keys, heads, editor)],
    }
    for node in (scores, *steps, mixing):
        for value in node.inputs:
            if value and value not in parts:
                parts[value] = _slices_of(value, heads, editor)
        batch, _, *rest = result_shape(node)
        changes = {"axis": -1} if node.is_a("Softmax") else {}
        parts[node.result] = [
            editor.like(node, [value and parts[value][head] for value in node.inputs], (batch, *rest), **changes)
            for head in range(heads)
        ]
    shape = orders.permute(result_shape(mixing), (0, 2, 1, 3))
    merged = editor.reshape(joined(editor, parts[mixing.result], 2), shape)
    editor.replace(mixing.result, editor.transpose(merged, (0, 2, 1, 3)))


ATTENTION_PER_HEAD = Substitution(
    family=Family(
        "attention_per_head", "attention once per head, between Splits and a Concat that copy", default=False
    ),
    at=("MatMul",),
    find=_find,
    apply=_apply,
    introduces=("Reshape", "Transpose", "Split", "Concat"),
)
