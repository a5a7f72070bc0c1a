"""Pairs the tensors of the second model with those of the first that should hold the same elements."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from layoutopt.algebra.marks import read_mark
from layoutopt.interface.ports import Data, Extents
from layoutopt.verification.judging.closeness import Closeness, judge
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.running.program import MOVERS, Program

_MOST_ORDERS_TRIED = 24
_POINTWISE = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Equal", "Erf", "Exp", "Floor", "Greater", "HardSigmoid", "Identity", "Less"}
    | {"Log", "Max", "Min", "Mul", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Sqrt", "Sub", "Tanh", "Where"}
)
_INVENTED = "layoutopt_"
"""Each run gives out names that start so afresh, so they say nothing across two models."""


@dataclass(frozen=True)
class Twin:
    """The second model's `name` holds the first's `original`, split into `factors` and transposed by `vector`.

    An empty vector is the original order, and None an unknown one. `is_related` is false if the name is all they share.
    """

    name: str
    original: str
    vector: Extents | None = ()
    factors: Extents | None = None
    may_be_reshaped: bool = False
    is_related: bool = True
    is_pinned: bool = False
    """Its layout follows from an output's, and was not found by its values agreeing."""

    def arrange(self, value: Data, shape: Extents | None = None) -> Data:
        """The original's value as the second model stores it, as far as it fits."""
        if not isinstance(value, np.ndarray):
            return value
        if self.factors and math.prod(self.factors) == value.size:
            value = value.reshape(self.factors)
        if self.vector and sorted(self.vector) == list(range(value.ndim)):
            value = np.ascontiguousarray(value.transpose(self.vector))
        if self.may_be_reshaped and shape is not None and math.prod(shape) == value.size:
            value = value.reshape(shape)
        return value

    def aligned(self, want: Data, got: Data) -> tuple[Data, Data]:
        """Both with their elements in the same places. If the layout is not known, that is in sorted order."""
        if self.vector is None:
            return np.sort(want, axis=None), np.sort(got, axis=None)
        return self.arrange(want, getattr(got, "shape", None)), got

    def judge(self, want: Data, got: Data, tolerance: Tolerance) -> Closeness:
        return judge(*self.aligned(want, got), tolerance)

    def with_layout_found(self, want: np.ndarray, got: np.ndarray, tolerance: Tolerance) -> "Twin":
        """The twin with the first vector under which the values agree, if there is one."""
        vectors = [(), *islice(_orders(want.shape, got.shape, ()), _MOST_ORDERS_TRIED)]
        options = (replace(self, vector=vector, may_be_reshaped=True) for vector in vectors)
        return next((option for option in options if not option.judge(want, got, tolerance).problem), self)


def _orders(source: Extents, target: Extents, chosen: Extents) -> Iterator[Extents]:
    """The vectors that turn one shape into the other."""
    if sorted(source) != sorted(target):
        return
    if len(chosen) == len(target):
        yield chosen
        return
    fitting = [axis for axis, size in enumerate(source) if size == target[len(chosen)] and axis not in chosen]
    for axis in fitting[:1] if target[len(chosen)] == 1 else fitting:
        yield from _orders(source, target, (*chosen, axis))


def has_marks(a: Program, b: Program) -> bool:
    """Whether the second model is our own rewrite of the first, so that names can be trusted."""
    known = a.positions.keys() | a.inputs.keys()
    return any(name not in known and (name.startswith(_INVENTED) or _by_mark(name, known)) for name in b.positions)


def marked_twins(a: Program, b: Program, output_vectors: Mapping[str, Extents]) -> list[Twin]:
    known = a.positions.keys() | a.inputs.keys()
    twins = []
    for name in b.positions:
        if name in a.positions:
            # An earlier run's mark may have been given out again, for another order.
            is_unsure = name not in a.outputs and read_mark(name) is not None
            twins.append(Twin(name, name, None if is_unsure else output_vectors.get(name, ())))
        elif twin := _by_mark(name, known):
            twins.append(twin)
    return [twin for twin in twins if twin.original in a.varying and not twin.original.startswith(_INVENTED)]


def _by_mark(name: str, known: set[str]) -> Twin | None:
    mark = read_mark(name)
    if mark and mark.original in known:
        return Twin(name, mark.original, mark.permute_vector, mark.factors, may_be_reshaped=True)
    while mark and mark.original not in known:
        mark = read_mark(mark.original)
    return Twin(name, mark.original, None) if mark else None


def guessed_twins(a: Program, b: Program, blind_outputs: set[str]) -> list[Twin]:
    """Without marks: tensors of the same name, or else the only two that the same operators compute."""
    lineages: dict[object, int] = {}
    in_a, in_b = _lineages(a, lineages), _lineages(b, lineages)
    only_in_a, only_in_b = _sole_bearers(a, in_a), _sole_bearers(b, in_b)
    pinned = _pinned_by(blind_outputs, a, b)
    twins = []
    for name in b.positions:
        lineage = in_b.get(name)
        is_related = name in in_a and in_a[name] == lineage
        if not is_related and lineage in only_in_a and only_in_b.get(lineage) == name:
            twins.append(Twin(name, only_in_a[lineage], None))
        elif name in in_a and name in a.positions:
            twin = Twin(name, name, None, is_related=is_related)
            twins.append(replace(twin, vector=(), may_be_reshaped=True, is_pinned=True) if name in pinned else twin)
    return twins


def made_alike(a: Program, b: Program) -> set[str]:
    """The names that the same operators lead to in both models."""
    lineages: dict[object, int] = {}
    return {name for name, _ in _lineages(a, lineages).items() & _lineages(b, lineages).items()}


def _pinned_by(outputs: set[str], a: Program, b: Program) -> set[str]:
    """Tensors that reach these outputs through the same pointwise nodes in both models, and so have the same layout."""
    makers = {node.output[0]: node for node in a.nodes if node.op_type in _POINTWISE and node.output}
    pinned = set(outputs)
    for node in reversed(b.nodes):
        theirs = makers.get(node.output[0]) if node.output and node.output[0] in pinned else None
        if theirs and (theirs.op_type, theirs.input) == (node.op_type, node.input):
            pinned.update(node.input)
    return pinned


def _lineages(program: Program, numbers: dict[object, int]) -> dict[str, int]:
    """Tensors get the same number if the same operators lead to them, constants and movements aside."""
    lineage = {name: numbers.setdefault(name, len(numbers)) for name in program.inputs}
    for node, operands in zip(program.nodes, program.operands, strict=True):
        parents = tuple(sorted(lineage[name] for name in operands if name in lineage))
        for slot, name in enumerate(node.output):
            if name in program.varying and parents:
                is_moved = node.op_type in MOVERS and operands[0] in lineage
                key = ("MatMul" if node.op_type in ("Conv", "Gemm") else node.op_type, slot, parents)
                lineage[name] = lineage[operands[0]] if is_moved else numbers.setdefault(key, len(numbers))
    return lineage


def _sole_bearers(program: Program, lineage: dict[str, int]) -> dict[int | None, str]:
    made = [name for node in program.nodes if node.op_type not in MOVERS for name in node.output if name in lineage]
    counts = Counter(lineage[name] for name in made)
    return {lineage[name]: name for name in made if counts[lineage[name]] == 1}
