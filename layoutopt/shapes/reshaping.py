"""The shape behind a Reshape, whose target may hold -1, a 0 that copies a size, or a computed size that may be 0."""

from collections import Counter

from layoutopt.algebra.sizes import (
    Expressions,
    Shape,
    Size,
    is_length,
    is_positive,
    note_positive,
    product,
    quotient,
    sample,
    unknown,
    vanishes_with,
    vanishing,
)
from layoutopt.graph.model import Node
from layoutopt.rules.signature import NotProvenError
from layoutopt.shapes.contents import elements
from layoutopt.shapes.standard import Partial


def reshaped(node: Node, expressions: Expressions) -> Partial:
    asked, old, copies = elements(node.input(1)), node.operand().shape, not node.attributes.get("allowzero")
    if asked is None:
        raise NotProvenError
    if old is None:
        return tuple(size if is_length(size) and (is_positive(size) or not copies) else None for size in asked)
    new = [size if is_length(size) else None for size in asked]
    if copies:
        new = [size if size is None else _or_copied(axis, asked, old, expressions) for axis, size in enumerate(new)]
        if node.scope.parent is None:  # there is no axis to copy
            note_positive(*filter(None, new[len(old) :]))
    known = tuple(size for size in new if size is not None)
    if len(known) == len(new) - 1:  # whether it says -1 or not, only one size fits, unless the others are empty
        fails_if_empty = copies and -1 in asked
        if fails_if_empty and node.scope.parent is None:
            note_positive(*known)
        typical = max(1, sample(product(old)) // max(1, sample(product(known))))
        rest: Size | None = unknown(typical)
        if fails_if_empty or is_positive(*known) or (-1 in asked and _empty_axes(known) == _empty_axes(old)):
            key = ("/", product(old), product(known))
            rest = quotient(product(old), product(known)) or expressions.named(key, typical, positive=is_positive(*old))
        else:
            expressions.doubts.add(product(known))
        new[new.index(None)] = rest
    return tuple(new)


def _or_copied(axis: int, asked: list[Size], old: Shape, expressions: Expressions) -> Size:
    size = asked[axis]
    if axis >= len(old) or vanishes_with(old[axis], size):
        return size
    if size == 0:
        return old[axis]
    others = [pair for other, pair in enumerate(zip(asked, (*old, *[1] * len(asked)), strict=False)) if other != axis]
    stays_full = all(is_length(new) and (is_positive(new) or is_positive(copied)) for new, copied in others)
    if stays_full and vanishes_with(product(old), size):  # a copy would leave an empty tensor no empty axis
        return size
    expressions.doubts.add(size)
    return expressions.named(("copied", size, old[axis]), sample(size), positive=is_positive(old[axis]))


def _empty_axes(shape: Shape) -> Counter[Size]:
    return Counter(size for size in shape if size == 0 or vanishing(size))
