"""A long one-dimensional signal runs in rows, as an NPU tiles images and not lines.

Each row is joined with its neighbours' edges. A stack of Convs that pad nothing is cut once, with wider edges.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from layoutopt.algebra.sizes import fixed
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.graph.pieces import FIRST_OPSET, joined, length, padded, sliced
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.signature import NotProvenError, result_shape, shape_of
from layoutopt.substitutions.activations import activation_of, repeated
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

LEAST_LENGTH = 2048
_ROWS = 15
_ROW, _COLUMN = 2, 3


class _Layer(NamedTuple):
    conv: Node
    kernel: int
    stride: int
    dilation: int
    pads: tuple[int, int]
    activation: list[Node]

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def result(self) -> Value:
        return (self.activation or [self.conv])[-1].result


class _Stack(NamedTuple):
    layers: list[_Layer]
    rows: int
    step: int
    """How far apart the rows start in the input."""
    span: int
    """How long they are there, with their edges."""


def _layer(conv: Node, index: Index) -> _Layer:
    """A Conv along the last axis of `[N, C, L]` or `[N, C, 1, L]`."""
    image, kernel, made = fixed(shape_of(conv)[1:]), fixed(shape_of(conv, 1)), fixed(result_shape(conv)[1:])
    if not (image and kernel and made and conv.is_a("Conv") and conv.operand(1).weight) or len(image) not in (2, 3):
        raise NotProvenError
    get, axes = conv.attributes.get, len(image) - 1
    pads = get("pads", [0] * 2 * axes)
    is_line = {*image[1:-1], *kernel[2:-1], *made[1:-1]} <= {1} and not any(pads[: axes - 1] + pads[axes:-1])
    if not is_line or get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or borders_quantisers([conv], index):
        raise NotProvenError
    stride, dilation = get("strides", [1])[-1], get("dilations", [1])[-1]
    return _Layer(conv, kernel[-1], stride, dilation, (pads[axes - 1], pads[-1]), activation_of(conv.result, index))


def _find(conv: Node, index: Index, limits: Limits) -> _Stack | None:
    layers = [_layer(conv, index)]
    if limits.opset < FIRST_OPSET or length(conv.operand(), -1) < LEAST_LENGTH:
        return None
    best = _cut(layers)
    with suppress(NotProvenError):
        while (reader := index.only_reader(layers[-1].result)) and reader.scope is conv.scope:
            layers = [*layers, _layer(reader, index)]
            if any(layers[-1].pads) or not (longer := _cut(layers)):
                break
            best = longer
    return best


def _cut(layers: list[_Layer]) -> _Stack | None:
    """A number of rows that divides the signal saves padding it. The edges may add a quarter at most."""
    total = length(layers[-1].result, -1)
    rows = min(range(_ROWS // 2 + 1, 2 * _ROWS), key=lambda rows: (total % rows > 0, abs(rows - _ROWS)))
    step = span = math.ceil(total / rows)
    rows = math.ceil(total / step)
    for layer in reversed(layers):
        step, span = step * layer.stride, (span - 1) * layer.stride + layer.reach
    is_worthwhile = rows > 1 and 4 * max(span - step, layers[0].pads[0]) <= step and layers[0].pads[1] < layers[0].reach
    return _Stack(layers, rows, step, span) if is_worthwhile else None


def _in_rows(x: Value, stack: _Stack, editor: Editor) -> Value:
    rows, step, before = stack.rows, stack.step, stack.layers[0].pads[0]
    count, after = max(rows, math.ceil(length(x, -1) / step)), stack.span - step - before
    whole = padded(editor, x, -1, 0, count * step - length(x, -1))
    grid = editor.reshape(whole, (*(x.shape or ())[:2], count, step))
    pieces = [sliced(editor, sliced(editor, grid, _ROW, 0, rows), _COLUMN, 0, step + min(after, 0))]
    if before:
        ends = sliced(editor, sliced(editor, grid, _COLUMN, step - before, step), _ROW, 0, rows - 1)
        pieces.insert(0, padded(editor, ends, _ROW, 1, 0))
    if after > 0:
        starts = sliced(editor, sliced(editor, grid, _COLUMN, 0, after), _ROW, 1, min(count, rows + 1))
        pieces.append(padded(editor, starts, _ROW, 0, rows - length(starts, _ROW)))
    return joined(editor, pieces, _COLUMN)


def _apply(stack: _Stack, editor: Editor) -> None:
    x = _in_rows(stack.layers[0].conv.operand(), stack, editor)
    for layer in stack.layers:
        conv, width = layer.conv, (length(x, _COLUMN) - layer.reach) // layer.stride + 1
        weight = editor.reshape(conv.operand(1), (*shape_of(conv, 1)[:2], 1, layer.kernel))
        window = {"kernel_shape": [1, layer.kernel], "strides": [1, layer.stride], "dilations": [1, layer.dilation]}
        shape = (*result_shape(conv)[:2], stack.rows, width)
        x = editor.add(
            "Conv", [x, weight, *conv.inputs[2:]], "", shape, group=conv.attributes.get("group", 1), **window
        )
        x = repeated(layer.activation, conv.result, x, editor)
    result = stack.layers[-1].result
    line = editor.reshape(x, (*(result.shape or ())[:-1], stack.rows * length(x, _COLUMN)))
    editor.replace(result, sliced(editor, line, len(line.shape or ()) - 1, 0, length(result, -1)))


ROWS = Substitution(
    family=Family("rows", "a long one-dimensional Conv on rows, with their edges copied", default=False),
    at=("Conv",),
    find=_find,
    apply=_apply,
    introduces=("Reshape", "Slice", "Pad", "Concat"),
)
