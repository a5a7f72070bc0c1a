"""Recognises a spelled-out normalisation by what it computes, so that the spelling does not matter.

From a tensor `x`, each value is followed as a polynomial in `x`, its mean, the mean of its squares, and its spread.
Every way to write the variance then comes out as the same polynomial.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from layoutopt.algebra.orders import invert
from layoutopt.algebra.polynomials import ONE, UNIT, Polynomial, Term, is_near, is_variance, plus, times
from layoutopt.algebra.sizes import fixed, product
from layoutopt.engine import RESHAPES, Array, Node, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.index import Index
from layoutopt.rules.signature import NotProvenError, axes_at, labels_of, result_shape, shape_of

REDUCTIONS = ("ReduceMean", "ReduceSum")
SPELLED_OUT = (
    "m = ReduceMean(x, {0})  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, {0})  e = Add(v, 0.125)  s = Sqrt(e)"
    "  n = Div(d, s)  g = Mul(n, G)  y = Add(g, B)"
)
"""For examples, with the axes left open."""
_MOST_NODES, _MOST_COEFFICIENTS = 40, 1 << 20


class Norm(NamedTuple):
    """`result = (x - mean) / sqrt(variance + epsilon) * gain + shift`. Gain and shift have the rank of `x`."""

    x: Value
    result: Value
    axes: tuple[int, ...]
    epsilon: float
    gain: Array
    shift: Array
    nodes: tuple[Node, ...]

    @property
    def rank(self) -> int:
        return self.gain.ndim

    @property
    def is_per_feature(self) -> bool:
        """Whether gain and shift vary only along the axes that are normalised, as in a LayerNorm."""
        sizes = np.broadcast_shapes(self.gain.shape, self.shift.shape)
        return all(size == 1 or axis in self.axes for axis, size in enumerate(sizes))


def norm_from(mean: Node, index: Index) -> Norm:
    """The longest normalisation that starts at this reduction, and whose inner values nothing else reads."""
    require(not mean.domain, mean.operand().dtype in FLOATS)
    reader = _Reader(mean, index)
    norms = filter(None, (reader.as_norm(*known) for known in reversed(reader.known.items())))
    return proven(next((n for n in norms if mean in n.nodes and index.is_closed(n.nodes, [n.result])), None))


def axes_of(node: Node) -> tuple[int, ...]:
    labels = labels_of(node)
    return tuple(sorted(map(labels.index, proven(axes_at(node, 1 if node.input(1) else "axes", labels, []) or None))))


class _Reader:
    def __init__(self, mean: Node, index: Index) -> None:
        self._x, self._shape, self._axes = mean.operand(), shape_of(mean), axes_of(mean)
        self._kept = tuple(1 if axis in self._axes else size for axis, size in enumerate(self._shape))
        self._epsilon = 0.0
        self.known: dict[Value, Polynomial] = {self._x: {Term(x=1): UNIT}}
        pending = list(index.readers[self._x])
        while pending and len(self.known) < _MOST_NODES:
            node = pending.pop(0)
            if node.scope is mean.scope and len(node.outputs) == 1 and node.outputs[0] not in self.known:
                with suppress(NotProvenError, OverflowError), np.errstate(all="ignore"):
                    self.known[node.result] = self._follow(node)
                    pending += index.readers[node.result]

    def as_norm(self, value: Value, polynomial: Polynomial) -> Norm | None:
        rest = dict(polynomial)
        gain, centring = rest.pop(Term(x=1, spread=-1), None), rest.pop(Term(mean=1, spread=-1), None)
        shift, ones = rest.pop(ONE, 0 * UNIT), np.ones((1,) * len(self._shape))
        if gain is None or centring is None or rest or value.shape != self._shape or not is_near(gain, -centring):
            return None
        needed, nodes = {value}, list[Node]()
        for known in reversed(self.known):
            if known in needed and known is not self._x and known.producer:
                nodes.insert(0, known.producer)
                needed.update(filter(None, known.producer.inputs))
        return Norm(self._x, value, self._axes, self._epsilon, gain * ones, shift * ones, tuple(nodes))

    def _follow(self, node: Node) -> Polynomial:
        require(not node.domain, node.input(0))
        first = self._operand(node, 0)
        match node.op_type:
            case "ReduceMean" | "ReduceSum":
                return self._reduced(node, first)
            case "Add" | "Sub":
                return plus(first, times(self._operand(node, 1), {ONE: UNIT if node.op_type == "Add" else -UNIT}))
            case "Mul":
                return times(first, self._operand(node, 1))
            case "Div":
                return times(first, self._power(self._operand(node, 1), -1))
            case "Neg":
                return times(first, {ONE: -UNIT})
            case "Pow" | "Sqrt" | "Reciprocal":
                return self._power(first, {"Sqrt": 0.5, "Reciprocal": -1}.get(node.op_type, scalar_of(node.input(1))))
            case "Max" | "Relu":  # a variance is below 0 only by rounding
                others = [self._operand(node, slot) for slot in range(len(node.inputs))]
                if len(left := list(filter(None, others))) == 1 and is_variance(left[0]):
                    return left[0]
            case "Identity":
                return first
        is_statistic = not any(term.x or number.size > 1 for term, number in first.items())
        is_reshaped = node.is_a(*RESHAPES) and _long(result_shape(node)) == _long(shape_of(node))
        is_expanded = node.is_a("Expand") and self._is_lined_up(node.operand()) and self._is_lined_up(node.result)
        require(is_statistic, is_reshaped or is_expanded)
        return first

    def _operand(self, node: Node, slot: int) -> Polynomial:
        value = node.operand(slot)
        if value.is_constant and product(fixed(shape_of(node, slot)) or ()) in range(1, _MOST_COEFFICIENTS):
            found = plus({ONE: value.array().astype(np.float64)}, {})
        else:
            found = proven(self.known.get(value))
        # A statistic without its unit axes may meet only scalars and its like.
        arrays = [other for other in node.inputs if other and scalar_of(other) is None]
        is_mixed = node.op_type in ("Add", "Sub", "Mul", "Div") and len({other.shape for other in arrays}) > 1
        is_apart = value in self.known and not self._is_lined_up(value)
        require(not is_apart or not (is_mixed or any(other.is_constant for other in arrays if other.dtype in FLOATS)))
        return found

    def _is_lined_up(self, value: Value) -> bool:
        shape = value.shape or ()
        sizes = zip(shape, self._kept, self._shape, strict=False)
        return len(shape) == len(self._shape) and all(size in allowed for size, *allowed in sizes)

    def _reduced(self, node: Node, polynomial: Polynomial) -> Polynomial:
        count = 1 if node.is_a("ReduceMean") else product(self._shape[axis] for axis in self._axes)
        if shape_of(node) != self._shape or axes_of(node) != self._axes or not isinstance(count, int):
            raise NotProvenError
        total: Polynomial = {}
        for term, number in polynomial.items():
            require(term.x in (0, 1, 2), number.size == 1)
            mean = Term(0, term.mean + (term.x == 1), term.squares + (term.x == 2), term.spread)
            total = plus(total, {mean: number * count})
        return total

    def _power(self, base: Polynomial, exponent: float | None) -> Polynomial:
        if exponent == 2:
            return times(base, base)
        if exponent == -1 and len(base) == 1:
            ((term, number),) = base.items()
            if term._replace(spread=0) == ONE:
                return {Term(spread=-term.spread): 1 / number}
        epsilon = base.get(ONE, 0 * UNIT)
        is_spread = epsilon.size == 1 and is_variance({term: n for term, n in base.items() if term != ONE})
        require(exponent in (0.5, -0.5) and is_spread and epsilon.item() > 0 and self._epsilon in (0, epsilon.item()))
        self._epsilon = epsilon.item()
        return {Term(spread=1 if exponent == 0.5 else -1): UNIT}


def _long(shape: tuple[object, ...]) -> list[object]:
    return [size for size in shape if size != 1]


def normalised_in_groups(x: Value, groups: int, epsilon: float, op: Sketch) -> Value:
    """Of an image, by an InstanceNormalization that sees each group as a plane."""
    *outer, width = fixed_shape(x, 1)
    planes = op.reshape(x, (known_shape(x)[0], groups, math.prod(outer) // groups, width))
    normalised = op.InstanceNormalization(planes, np.ones(groups), np.zeros(groups), epsilon=epsilon)
    return op.reshape(normalised, known_shape(x))


def along_last_axis(x: Value, axes: Sequence[int], normalise: Callable[[Value], Value], op: Sketch) -> Value:
    """For an operator that works on the last axis, to which `axes` are moved and merged."""
    perm, outer = (*(axis for axis in range(rank(x)) if axis not in axes), *axes), rank(x) - len(axes)
    shape = known_shape(moved := op.transpose(x, perm))
    rows = op.reshape(moved, (*shape[:outer], product(shape[outer:])))
    return op.transpose(op.reshape(normalise(rows), shape), invert(perm))
