"""Cuts a tensor along one axis, pads it, and joins pieces again. From opset 11."""

from collections.abc import Sequence
from typing import Any

from layoutopt.algebra.sizes import Shape, Size, fixed
from layoutopt.graph.editor import Editor
from layoutopt.graph.model import Value

FIRST_OPSET = 11


def resized(shape: Shape | None, axis: int, size: Size) -> Shape:
    sizes = list(shape or ())
    sizes[axis] = size
    return tuple(sizes)


def length(value: Value, axis: int) -> int:
    """Of an axis that is known to be fixed."""
    size = (value.shape or ())[axis]
    assert isinstance(size, int)
    return size


def sliced(editor: Editor, value: Value, axis: int, start: int, end: int) -> Value:
    if (start, end) == (0, length(value, axis)):
        return value
    bounds = [editor.integers([number], "bound") for number in (start, end, axis)]
    return editor.add("Slice", [value, *bounds], shape=resized(value.shape, axis, end - start))


def padded(editor: Editor, value: Value, axis: int, before: int, after: int) -> Value:
    if not (before or after):
        return value
    zeros = (0,) * len(value.shape or ())
    pads = editor.integers(fixed(resized(zeros, axis, before) + resized(zeros, axis, after)) or (), "pads")
    return editor.add("Pad", [value, pads], shape=resized(value.shape, axis, before + length(value, axis) + after))


def split(editor: Editor, value: Value, axis: int, count: int) -> list[Value]:
    """Into equal pieces."""
    if count == 1:
        return [value]
    shape = resized(value.shape, axis, length(value, axis) // count)
    parts: dict[str, Any] = {"num_outputs": count} if editor.opset >= 18 else {}
    first = editor.add("Split", [value], shape=shape, axis=axis, **parts)
    return [first, *(editor.scope.nodes[-1].add_output(first.name, first.dtype, shape) for _ in range(count - 1))]


def joined(editor: Editor, pieces: Sequence[Value], axis: int) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    total = sum(length(piece, axis) for piece in pieces)
    return editor.add("Concat", pieces, shape=resized(pieces[0].shape, axis, total), axis=axis)
