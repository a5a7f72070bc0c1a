"""An Einsum as MatMuls, sums and Transposes, which the solver then places."""

from typing import NamedTuple

from layoutopt.algebra.sizes import Size, fixed, product
from layoutopt.engine import Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, require
from layoutopt.rules.contractions import einsum_terms
from layoutopt.rules.signature import without

_ROW, _COLUMN = "<", ">"  # for the axes of size 1 that make a vector a matrix


class _Term(NamedTuple):
    value: Value
    labels: str

    @property
    def sizes(self) -> dict[str, Size]:
        return dict(zip(self.labels, known_shape(self.value), strict=True))


@law(
    Form("einsum_as_transpose", "an Einsum that only permutes, as a Transpose"),
    Op("Einsum", "x", ...),
    'x[2,3,4]: y = Einsum<equation="abc->acb">(x)',
    stage=Stage.SIMPLIFY,
)
def einsum_as_transpose(m: Match, op: Sketch) -> Value:
    (labels,), result = einsum_terms(m.root)
    require(sorted(set(labels)) == sorted(labels) == sorted(result))
    return _aligned(_Term(m.x, labels), result, op)


@law(
    Form("einsum_lowered", "a forbidden Einsum as MatMuls, sums and Transposes", is_required=True),
    Op("Einsum", ...),
    'forbid=Einsum q[2,2,3,4] k[2,2,5,4]: y = Einsum<equation="bhqd,bhkd->bhqk">(q, k)',
    'forbid=Einsum a[2,1] b[3,4] c[3]: y = Einsum<equation="ab,cb,d->da">(a, b, c)',
    stage=Stage.LOWER,
)
def einsum_lowered(m: Match, op: Sketch) -> Value:
    labels, result = einsum_terms(m.root)
    require(all(len(set(term)) == len(term) for term in (*labels, result)), set(result) <= set("".join(labels)))
    total, *others = (_Term(m.root.operand(slot), term) for slot, term in enumerate(labels))
    while others:
        other = others.pop(0)
        total = _product(total, other, result + "".join(term.labels for term in others), op)
    return _aligned(_summed(total, result, op), result, op)


def _summed(term: _Term, kept: str, op: Sketch) -> _Term:
    if not (gone := without(term.labels, kept)):
        return term
    axes, is_idle = [term.labels.index(label) for label in gone], all(term.sizes[label] == 1 for label in gone)
    value = term.value if is_idle else op.ReduceSum(term.value, axes=axes)
    return _Term(op.Squeeze(value, axes=axes), without(term.labels, gone))


def _aligned(term: _Term, labels: str, op: Sketch) -> Value:
    """With its axes in this order, and size 1 on those that it lacks."""
    value = op.transpose(term.value, [term.labels.index(label) for label in labels if label in term.labels])
    missing = [axis for axis, label in enumerate(labels) if label not in term.labels]
    return op.Unsqueeze(value, axes=missing) if missing else value


def _stretched(term: _Term, other: _Term, label: str, op: Sketch) -> _Term:
    """An Einsum broadcasts even the axis that it sums over, and a MatMul does not."""
    if isinstance(size := term.sizes[label], int) and size != 1:
        return term
    size_there = op.Gather(op.Shape(other.value), [other.labels.index(label)])
    target = op.Concat(size_there, [1] * len(term.labels.partition(label)[2]), axis=0)
    return term._replace(value=op.Expand(term.value, target))


def _product(a: _Term, b: _Term, kept: str, op: Sketch) -> _Term:
    a = _summed(a, kept + "".join(label for label in b.labels if a.sizes.get(label) != 1), op)
    b = _summed(b, kept + "".join(label for label in a.labels if b.sizes.get(label) != 1), op)
    a = _summed(a, kept + b.labels, op)
    sizes = {_ROW: 1, _COLUMN: 1} | b.sizes | a.sizes
    rows, columns = without(a.labels, b.labels) or _ROW, without(b.labels, a.labels) or _COLUMN
    depth = without(a.labels, rows + kept)
    batch = without(a.labels, rows + depth)
    if not depth:
        labels = a.labels + without(b.labels, a.labels)
        return _Term(op.Mul(_aligned(a, labels, op), _aligned(b, labels, op)), labels)
    if fixed(size for term in (a, b) for label, size in term.sizes.items() if label not in batch) is None:
        batch += rows[:-1] + columns[:-1] + depth[:-1]
        rows, depth, columns = rows[-1], depth[-1], columns[-1]
    for label in depth:
        if a.sizes[label] != b.sizes[label]:
            a, b = _stretched(a, b, label, op), _stretched(b, a, label, op)
    result = op.MatMul(_matrices(a, batch, rows, depth, op), _matrices(b, batch, depth, columns, op))
    shape = (*known_shape(result)[:-2], *(sizes[label] for label in rows + columns))
    return _Term(op.reshape(result, shape), batch + rows + columns)


def _matrices(term: _Term, batch: str, rows: str, columns: str, op: Sketch) -> Value:
    value, sizes = _aligned(term, batch + rows + columns, op), term.sizes
    return op.reshape(value, [product(sizes.get(a, 1) for a in group) for group in (*batch, rows, columns)])
