"""An Einsum as MatMuls, sums and Transposes, which the solver then places."""

from typing import NamedTuple

from onnx import TensorProto

from layoutopt.algebra.sizes import Shape, Size, fixed, product
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.rules.contractions import einsum_terms
from layoutopt.rules.signature import without
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits

_ROW, _COLUMN = "<", ">"  # for the axes of size 1 that make a vector a matrix


class _Term(NamedTuple):
    value: Value
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, self.value.shape or (), strict=True))


def _without_diagonals(node: Node) -> Node | None:
    terms, result = einsum_terms(node)
    is_plain = all(len(set(term)) == len(term) for term in (*terms, result)) and set(result) <= set("".join(terms))
    return node if is_plain and not node.domain else None


def _only_permutes(node: Node, index: Index, limits: Limits) -> Node | None:
    terms, result = einsum_terms(node)
    return _without_diagonals(node) if len(terms) == 1 and len(terms[0]) == len(result) else None


def _apply(node: Node, editor: Editor) -> None:
    labels, result = einsum_terms(node)
    total, *others = (_Term(node.operand(slot), term) for slot, term in enumerate(labels))
    while others:
        other = others.pop(0)
        total = _product(total, other, result + "".join(term.labels for term in others), editor)
    editor.replace(node.result, _aligned(_summed(total, result, editor), result, editor))


def _summed(term: _Term, kept: str, editor: Editor) -> _Term:
    sizes, value = term.sizes, term.value
    if not (gone := without(term.labels, kept)):
        return term
    axes, left = [term.labels.index(label) for label in gone], without(term.labels, gone)
    if any(sizes[label] != 1 for label in gone):
        value = editor.on_axes("ReduceSum", value, axes, tuple(1 if a in gone else size for a, size in sizes.items()))
    return _Term(editor.on_axes("Squeeze", value, axes, tuple(sizes[label] for label in left)), left)


def _aligned(term: _Term, labels: str, editor: Editor) -> Value:
    """With its axes in this order, and size 1 on those that it lacks."""
    value = editor.transpose(term.value, [term.labels.index(label) for label in labels if label in term.labels])
    missing = [axis for axis, label in enumerate(labels) if label not in term.labels]
    shape = tuple(term.sizes.get(label, 1) for label in labels)
    return editor.on_axes("Unsqueeze", value, missing, shape) if missing else value


def _stretched(term: _Term, other: _Term, label: str, editor: Editor) -> _Term:
    """An Einsum broadcasts even the axis that it sums over, and a MatMul does not."""
    if isinstance(size := term.sizes[label], int) and size != 1:
        return term
    sizes = editor.add("Shape", [other.value])
    sizes.dtype = TensorProto.INT64
    ones = editor.integers([1] * len(term.labels.partition(label)[2]), "sizes")
    target = editor.concat([editor.pick(sizes, [other.labels.index(label)]), ones])
    return term._replace(value=editor.add("Expand", [term.value, target], shape=term.value.shape))


def _product(a: _Term, b: _Term, kept: str, editor: Editor) -> _Term:
    a = _summed(a, kept + "".join(label for label in b.labels if a.sizes.get(label) != 1), editor)
    b = _summed(b, kept + "".join(label for label in a.labels if b.sizes.get(label) != 1), editor)
    a = _summed(a, kept + b.labels, editor)
    sizes = (
        {_ROW: 1, _COLUMN: 1} | b.sizes | {label: n for label, n in a.sizes.items() if n != 1 or label not in b.labels}
    )
    rows, columns = without(a.labels, b.labels) or _ROW, without(b.labels, a.labels) or _COLUMN
    depth = without(a.labels, rows + kept)
    batch = without(a.labels, rows + depth)
    if not depth:
        labels = a.labels + without(b.labels, a.labels)
        operands = [_aligned(term, labels, editor) for term in (a, b)]
        return _Term(editor.add("Mul", operands, shape=tuple(sizes[label] for label in labels)), labels)
    if fixed(size for term in (a, b) for label, size in term.sizes.items() if label not in batch) is None:
        batch += rows[:-1] + columns[:-1] + depth[:-1]
        rows, depth, columns = rows[-1], depth[-1], columns[-1]
    for label in depth:
        if a.sizes[label] != b.sizes[label]:
            a, b = _stretched(a, b, label, editor), _stretched(b, a, label, editor)
    operands = [_matrices(a, batch, rows, depth, editor), _matrices(b, batch, depth, columns, editor)]
    shape: Shape = tuple(sizes[label] for label in batch + rows + columns)
    merged = (*shape[: len(batch)], *(product(sizes[label] for label in group) for group in (rows, columns)))
    return _Term(editor.reshape(editor.add("MatMul", operands, shape=merged), shape), batch + rows + columns)


def _matrices(term: _Term, batch: str, rows: str, columns: str, editor: Editor) -> Value:
    value, sizes = _aligned(term, batch + rows + columns, editor), term.sizes
    return editor.reshape(value, tuple(product(sizes.get(a, 1) for a in group) for group in (*batch, rows, columns)))


PERMUTING_EINSUM = Substitution(
    family=Family("einsum_as_transpose", "an Einsum that only permutes, as a Transpose"),
    at=("Einsum",),
    find=_only_permutes,
    apply=_apply,
    introduces=("Transpose",),
    stage=Stage.SIMPLIFY,
)
FORBIDDEN_EINSUM = Substitution(
    family=Family("einsum_lowered", "a forbidden Einsum as MatMuls, sums and Transposes", is_required=True),
    at=("Einsum",),
    find=lambda node, index, limits: _without_diagonals(node) if "Einsum" in limits.forbidden else None,
    apply=_apply,
    introduces=("MatMul", "Mul", "ReduceSum", "Reshape", "Squeeze", "Unsqueeze", "Transpose"),
    stage=Stage.SIMPLIFY,
)
