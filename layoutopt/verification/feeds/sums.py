"""Reads from the graph which input sizes it adds up, as a cache and new tokens are, for a mask to be as long as."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import onnx

from layoutopt.files.protos import nested_nodes
from layoutopt.interface import ports
from layoutopt.interface.ports import Dims
from layoutopt.verification.feeds import uses
from layoutopt.verification.running.program import Program, integer_attribute

_PAST_SLOTS = {"Attention": 4, "GroupQueryAttention": 3, "MultiHeadAttention": 6}  # these join a cache themselves
_UNKNOWN = ""


@dataclass(frozen=True)
class Sum:
    """The free size `total` may have to be the sum of the terms."""

    total: str
    terms: Dims

    def value(self, sizes: Mapping[str, int]) -> int:
        return sum(sizes[term] if isinstance(term, str) else term for term in self.terms)

    def applied(self, sizes: Mapping[str, int], known: Mapping[str, int]) -> dict[str, int]:
        """The sizes, with one changed so that the sum holds: the total, or else a term. `known` ones stay."""
        excess = self.value(sizes) - sizes[self.total]
        if self.total not in known:
            return {**sizes, self.total: self.value(sizes)}
        terms = (term for term in self.terms if isinstance(term, str) and term not in known and sizes[term] >= excess)
        return {**sizes, term: sizes[term] - excess} if (term := next(terms, None)) else dict(sizes)


def find_sums(program: Program, dims: Mapping[str, Dims]) -> list[Sum]:
    """Candidates, the likeliest first. Only a run tells which of them holds."""
    free = {name: [dim for dim in shape if isinstance(dim, str)] for name, shape in dims.items()}
    if sum(map(bool, free.values())) < 2:
        return []
    names = {dim for each in free.values() for dim in each}
    types = uses.infer_types(program, dims)
    joins = [
        tuple(term if isinstance(term, int) or term in names else _UNKNOWN for term in terms)
        for node in nested_nodes(program.nodes)
        if not names.isdisjoint(terms := tuple(_joined_sizes(node, types)))
    ]
    joined = {term for terms in joins for term in terms}
    lengths = [shape[-1] for shape in dims.values() if shape and shape[-1] in names]
    totals = [length for length in dict.fromkeys(lengths) if isinstance(length, str) and length not in joined]
    # Inference loses a size behind a computed Reshape. It is then another input's length, or a single step.
    guesses = [*dict.fromkeys([*lengths, *(shape[1] for shape in dims.values() if len(shape) == 3), 1])]
    sums = (
        Sum(total, terms)
        for join in sorted(dict.fromkeys(joins), key=lambda terms: terms.count(_UNKNOWN))
        if join.count(_UNKNOWN) <= 1
        for terms in product(*(guesses if term == _UNKNOWN else [term] for term in join))
        for total in totals
        if total not in terms
    )
    return list(dict.fromkeys(sums))


def _joined_sizes(node: onnx.NodeProto, types: Mapping[str, onnx.TypeProto]) -> Iterator[int | str]:
    def size(name: str, axis: int) -> int | str:
        dims = ports.dims_of(name, types.get(name, onnx.TypeProto())) or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else _UNKNOWN

    if node.op_type == "Concat" and len(node.input) > 1:
        yield from (size(name, integer_attribute(node, "axis", 0)) for name in node.input)
    elif len(node.input) > _PAST_SLOTS.get(node.op_type, len(node.input)):
        yield from (size(node.input[_PAST_SLOTS[node.op_type]], -2), size(node.input[0], -2))
