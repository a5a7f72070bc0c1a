"""A long one-dimensional signal runs in rows, as an NPU tiles images and not lines.

Each row is joined with its neighbours' edges. A stack of Convs that pad nothing is cut once, with wider edges.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, known_shape, length, proven, rank, require, scalar_of
from layoutopt.graph.index import Index
from layoutopt.laws.activations import activation_of, is_activation
from layoutopt.rules.signature import NotProvenError

_ROW, _COLUMN = 2, 3


class _Layer(NamedTuple):
    conv: Node
    stride: int
    dilation: int
    reach: int
    pads: tuple[int, int]
    activation: list[Node]
    result: Value


class _Cut(NamedTuple):
    layers: list[_Layer]
    rows: int
    step: int
    """How far apart the rows start in the input."""
    span: int
    """How long they are there, with their edges."""


@law(
    Form("rows", "a long one-dimensional Conv on rows, with their edges copied", default=False),
    Op("Conv", "x", ...),
    "x[1,2,203] W[2,2,3] B[2]: y = Conv<pads=[4,0], dilations=[2]>(x, W, B)",
    "x[1,2,1,1000] W[2,2,1,3] V[2,2,1,3]: e = Elu(x)  c = Conv<strides=[1,5]>(e, W)  r = Tanh(c)"
    "  y = Conv<strides=[1,2]>(r, V)",
    over=(7, 15, 31),
)
def rows(m: Match, op: Sketch, about: int) -> Replacement:
    cut = _cut([_layer(m.root, m.index)], about)
    with suppress(NotProvenError):
        while True:
            following = _layer(proven(m.index.only_reader(cut.layers[-1].result)), m.index)
            require(not any(following.pads))
            cut = _cut([*cut.layers, following], about)
    lead = [] if any(cut.layers[0].pads) else _lead_in(m.x, m.index)
    start = lead[0].operand() if lead else m.x
    x = op.repeat(lead, {start: _in_rows(start, cut, op)})[m.x]
    for conv, stride, dilation, _, _, activation, result in cut.layers:
        kernel = [1, length(conv.operand(1), -1)]
        weight = op.reshape(conv.operand(1), (*known_shape(conv.operand(1))[:2], *kernel))
        x = op.like(conv, x, weight, kernel_shape=kernel, strides=[1, stride], dilations=[1, dilation], pads=None)
        x = op.repeat(activation, {conv.result: x})[result]
    line = op.reshape(x, (*known_shape(result)[:-1], cut.rows * length(x, _COLUMN)))
    return {result: op.sliced(line, -1, 0, length(result, -1))}


def _lead_in(x: Value, index: Index) -> list[Node]:
    """The nodes before it that treat each step alone. They gain from rows too."""
    nodes: list[Node] = []
    while (node := x.producer) and index.only_reader(x) and len(node.outputs) == 1:
        has_scalars = all(scalar_of(value) is not None and rank(value) <= 1 for value in node.inputs[1:] if value)
        if not ((is_activation(node) and has_scalars) or node.is_a("BatchNormalization")):
            break
        nodes.insert(0, node)
        x = node.operand()
    return nodes


def _layer(conv: Node, index: Index) -> _Layer:
    """A Conv along the last axis of `[N, C, L]` or `[N, C, 1, L]`."""
    get = conv.attributes.get
    require(conv.is_a("Conv") and conv.operand(1).weight, get("auto_pad", "NOTSET") in ("NOTSET", "VALID"))
    image, kernel, made = (fixed_shape(value, 2) for value in (conv.operand(), conv.operand(1), conv.result))
    pads, axes = get("pads", [0] * 2 * len(image)), len(image)
    require(axes <= 2, {*image[:-1], *kernel[:-1], *made[:-1]} <= {1}, not any(pads[: axes - 1] + pads[axes:-1]))
    activation, dilation = activation_of(conv.result, index), get("dilations", [1])[-1]
    reach, result = (kernel[-1] - 1) * dilation + 1, (activation or [conv])[-1].result
    return _Layer(conv, get("strides", [1])[-1], dilation, reach, (pads[axes - 1], pads[-1]), activation, result)


def _cut(layers: list[_Layer], about: int) -> _Cut:
    """A number of rows that divides the signal saves padding it. The edges may add a quarter at most."""
    total = length(layers[-1].result, -1)
    rows = min(range(about // 2 + 1, 2 * about), key=lambda rows: (total % rows > 0, abs(rows - about)))
    step = span = math.ceil(total / rows)
    rows = math.ceil(total / step)
    for layer in reversed(layers):
        step, span = step * layer.stride, (span - 1) * layer.stride + layer.reach
    require(rows > 1, 4 * max(span - step, layers[0].pads[0]) <= step, max(layers[0].pads) < layers[0].reach)
    return _Cut(layers, rows, step, span)


def _in_rows(x: Value, cut: _Cut, op: Sketch) -> Value:
    rows, step, before = cut.rows, cut.step, cut.layers[0].pads[0]
    count, after = max(rows, math.ceil(length(x, -1) / step)), cut.span - step - before
    grid = op.reshape(op.padded(x, -1, 0, count * step - length(x, -1)), (*known_shape(x)[:2], count, step))
    pieces = [op.sliced(op.sliced(grid, _ROW, 0, rows), _COLUMN, 0, step + min(after, 0))]
    if before:
        ends = op.sliced(op.sliced(grid, _COLUMN, step - before, step), _ROW, 0, rows - 1)
        pieces.insert(0, op.padded(ends, _ROW, 1, 0))
    if after > 0:
        starts = op.sliced(op.sliced(grid, _COLUMN, 0, after), _ROW, 1, min(count, rows + 1))
        pieces.append(op.padded(starts, _ROW, 0, rows - length(starts, _ROW)))
    return op.joined(pieces, _COLUMN)
