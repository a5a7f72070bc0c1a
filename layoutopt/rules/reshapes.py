"""Operators that change or read a tensor's shape, and leave its elements where they are."""

from itertools import groupby

from layoutopt.algebra.sizes import Shape, Size, broadcast_from, is_positive, product, symbols_of
from layoutopt.graph.model import Node
from layoutopt.rules.signature import ANY_LAYOUT, Rule, Signature, letters, result_shape, shape_of


def _reshape(node: Node, opset: int) -> list[Signature]:
    """Seen as one long axis, nothing changes, so every order of its factors passes."""
    old, new = shape_of(node), result_shape(node)
    if product(old) == product(new):
        return [Signature(("a",), ("a",), shapes=((product(old),), (product(new),)))]
    unread = _sizes_from_nowhere(node, old, new)
    # One such size can be written as -1, if the others are never empty.
    if len(unread) > 1 or (unread and not is_positive(*(size for size in new if size not in unread))):
        return []
    # The sizes in the middle must be equal too, but we cannot tell how they correspond, so they move in blocks.
    head, old, new = _common_start(old, new)
    tail, old, new = _common_start(old[::-1], new[::-1])
    if 1 in (product(old), product(new)):
        return []
    before, after = _blocks(old[::-1], new[::-1])
    labels = letters(len(before) + 2)
    whole = "".join(label for label, a, b in zip(labels[1:], before, after, strict=False) if a != b)
    return [Signature((labels,), (labels,), whole=whole, shapes=((head, *before, tail), (head, *after, tail)))]


def _blocks(old: Shape, new: Shape) -> tuple[Shape, Shape]:
    """Where no old size can be the smaller of its pair, the totals agree only if each pair does, or if both are 0."""
    before, after = _numbers_merged(old), _numbers_merged(new)
    if len(before) == len(after) and all(
        broadcast_from(a) >= broadcast_from(b) for a, b in zip(before, after, strict=True)
    ):
        return before, after
    return (product(old),), (product(new),)


def _numbers_merged(shape: Shape) -> Shape:
    runs = groupby(shape, lambda size: isinstance(size, int))
    return tuple(size for is_fixed, run in runs for size in ([product(run)] if is_fixed else run))


def _sizes_from_nowhere(node: Node, old: Shape, new: Shape) -> list[Size]:
    """The new sizes that are neither the input's nor asked for."""
    target = node.input(1)
    asked = [] if target is None or target.contents is None else target.contents.ravel().tolist()
    known = {symbol for size in [*old, *asked] for symbol in symbols_of(size)}
    return [size for size in new if not known.issuperset(symbols_of(size))]


def _common_start(old: Shape, new: Shape) -> tuple[Size, Shape, Shape]:
    """The most elements that leading axes of both shapes span, and the axes after those."""
    ends = {product(new[:end]): end for end in range(len(new) + 1)}
    end = max(end for end in range(len(old) + 1) if product(old[:end]) in ends)
    return product(old[:end]), old[end:], new[ends[product(old[:end])] :]


def _sizes(node: Node, opset: int) -> list[Signature]:
    shape_of(node)
    return [Signature((ANY_LAYOUT,), ())]


_RESHAPE = Rule("reshape", "ab(cd) -> abcd", "the shape; the factors of a merged axis may be in any order", _reshape)

RULES = {
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze"], _RESHAPE),
    "Shape": Rule("reshape", "any ->", "the sizes are put back in order", _sizes),
    "Size": Rule("reshape", "any ->", "", _sizes),
}
