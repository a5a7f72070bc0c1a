"""A SplitToSequence whose pieces are all taken by constant positions, as a Split, which layouts pass through."""

from typing import NamedTuple

from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node
from layoutopt.rules.signature import numbers_at, shape_of
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits

_MOST_PIECES = 256


class _Sequence(NamedTuple):
    node: Node
    lengths: list[int]
    positions: dict[Node, int]


def _lengths(node: Node) -> list[int] | None:
    size, asked = shape_of(node)[node.attributes.get("axis", 0)], numbers_at(node, 1) if node.input(1) else [1]
    if node.input(1) and shape_of(node, 1):
        return asked
    if not (asked and isinstance(size, int) and 0 < size <= asked[0] * _MOST_PIECES):
        return None
    return [min(asked[0], size - start) for start in range(0, size, asked[0])]


def _find(node: Node, index: Index, limits: Limits) -> _Sequence | None:
    lengths, positions = _lengths(node), {}
    if node.domain or not lengths or not all(lengths) or (node.input(1) and not node.attributes.get("keepdims", 1)):
        return None
    for reader in index.data_readers(node.result):
        position = (
            numbers_at(reader, 1) if reader and reader.is_a("SequenceAt") and reader.scope is node.scope else None
        )
        if not (reader and position and -len(lengths) <= position[0] < len(lengths)):
            return None
        positions[reader] = position[0]
    return _Sequence(node, lengths, positions) if positions else None


def _apply(sequence: _Sequence, editor: Editor) -> None:
    node, lengths, positions = sequence
    x, axis = node.operand(), node.attributes.get("axis", 0)
    if editor.opset < 13:
        first = editor.add("Split", [x], axis=axis, split=lengths)
    else:
        first = editor.add("Split", [x, editor.integers(lengths, "sizes")], axis=axis)
    pieces = [first, *(editor.scope.nodes[-1].add_output(first.name, x.dtype) for _ in lengths[1:])]
    for reader, position in positions.items():
        piece = pieces[position]
        editor.replace(
            reader.result, piece if node.attributes.get("keepdims", 1) else editor.on_axes("Squeeze", piece, [axis])
        )


SEQUENCE_AS_SPLIT = Substitution(
    family=Family("sequence_as_split", "SplitToSequence and SequenceAt as one Split"),
    at=("SplitToSequence",),
    find=_find,
    apply=_apply,
    introduces=("Split", "Squeeze"),
    stage=Stage.SIMPLIFY,
)
