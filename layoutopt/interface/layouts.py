"""Reads `NAME:nchw:nhwc` and its like into permute vectors."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import onnx

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import UsageError
from layoutopt.interface.ports import declared_inputs

Layouts: TypeAlias = Mapping[str, str | tuple[str, str]] | Iterable[str] | str
"""`{"image": "nchw:nhwc"}`, `{"image": ("nchw", "nhwc")}`, or as on the command line, `["image:nchw:nhwc"]`.

A `*` in a name stands for any text.
"""

Ranks: TypeAlias = dict[str, int | None]
Vectors: TypeAlias = dict[str, PermuteVector]


def resolve(model: onnx.ModelProto, inputs: Layouts | None, outputs: Layouts | None) -> tuple[Vectors, Vectors]:
    if not inputs and not outputs:
        return {}, {}
    input_types, output_types = declared_inputs(model), {info.name: info.type for info in model.graph.output}
    input_vectors = _vectors("input", inputs or (), _ranks(input_types))
    output_vectors = _vectors("output", outputs or (), _ranks(output_types))
    for name in input_types.keys() & output_types.keys():
        if input_vectors.get(name) != output_vectors.get(name):
            raise UsageError(f"`{name}` is both an input and an output; give it the same layout as both")
    return input_vectors, output_vectors


def _ranks(types: Mapping[str, onnx.TypeProto]) -> Ranks:
    tensors = {name: kind.tensor_type for name, kind in types.items() if kind.HasField("tensor_type")}
    return {name: len(tensor.shape.dim) if tensor.HasField("shape") else None for name, tensor in tensors.items()}


def _as_texts(layouts: object) -> list[str]:
    """As on the command line. What has the wrong type becomes a text that is refused."""
    if isinstance(layouts, Mapping):
        pairs = {name: how if isinstance(how, tuple | list) else [how] for name, how in layouts.items()}
        return [":".join(map(str, [name, *how])) for name, how in pairs.items()]
    return list(map(str, layouts if isinstance(layouts, Iterable) and not isinstance(layouts, str) else [layouts]))


def _vectors(role: str, layouts: Layouts, ranks: Ranks) -> Vectors:
    vectors: Vectors = {}
    by_pattern: list[tuple[str, PermuteVector]] = []
    for text in _as_texts(layouts):
        *prefix, old, new = text.rsplit(":", 2) if ":" in text else (text, "")
        old, new = old.lower(), new.lower()
        if not old.isalpha() or len(set(old)) != len(old) or sorted(old) != sorted(new):
            raise UsageError(
                f"`{text}` is no {role} layout; write NAME:nchw:nhwc, with the same letters once on each side"
            )
        name, vector = "".join(prefix), tuple(map(old.index, new))
        if name not in ranks and (matches := matching(name, ranks)):
            by_pattern += [(match, vector) for match in matches]
            continue
        name = _tensor_meant(role, name, len(vector), ranks)
        if name in vectors:
            raise UsageError(f"{role} `{name}` is given two layouts; keep one")
        vectors[name] = vector
    named = set(vectors)
    for name, vector in by_pattern:
        if name not in named and vectors.setdefault(_tensor_meant(role, name, len(vector), ranks), vector) != vector:
            raise UsageError(f"{role} `{name}` is given two layouts by names with a *; keep one")
    return {name: vector for name, vector in vectors.items() if vector != orders.identity(len(vector))}


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """Only `*` is special, as brackets and question marks occur in names."""
    expression = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))), re.DOTALL)
    return list(filter(expression.fullmatch, names))


def _tensor_meant(role: str, name: str, rank: int, ranks: Ranks) -> str:
    listing = ", ".join(f"`{other}` (rank {'unknown' if r is None else r})" for other, r in ranks.items()) or "none"
    if not name:
        fitting = [other for other in ranks if ranks[other] == rank] or [
            other for other in ranks if ranks[other] is None
        ]
        if len(fitting) != 1:
            raise UsageError(
                f"the model has {len(fitting)} {role}s of rank {rank}, so name the one you mean: {listing}"
            )
        return fitting[0]
    if name not in ranks:
        raise UsageError(f"the model has no {role} `{name}`; its {role}s are {listing}")
    if ranks[name] not in (None, rank):
        raise UsageError(
            f"{role} `{name}` has rank {ranks[name]}, so its layout takes {ranks[name]} letters, not {rank}"
        )
    return name
