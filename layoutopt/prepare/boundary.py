"""Gives the model's inputs and outputs another layout."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import fixed
from layoutopt.errors import UsageError
from layoutopt.files import Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.model import Graph, Node, Value

Layouts: TypeAlias = Mapping[str, str | tuple[str, str]] | Iterable[str] | str
"""`{"image": "nchw:nhwc"}`, `{"image": ("nchw", "nhwc")}`, or as on the command line, `["image:nchw:nhwc"]`."""

Ranks: TypeAlias = dict[str, int | None]


@dataclass(frozen=True)
class Boundary:
    """By name: the new tensor is the old one transposed by this vector."""

    inputs: dict[str, PermuteVector] = field(default_factory=dict)
    outputs: dict[str, PermuteVector] = field(default_factory=dict)


def resolve(model: onnx.ModelProto, inputs: Layouts | None, outputs: Layouts | None) -> Boundary:
    if not inputs and not outputs:
        return Boundary()
    constants = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    boundary = Boundary(
        _vectors("input", inputs or (), _ranks(info for info in model.graph.input if info.name not in constants)),
        _vectors("output", outputs or (), _ranks(model.graph.output)),
    )
    for name in {info.name for info in model.graph.input} & {info.name for info in model.graph.output}:
        if boundary.inputs.get(name) != boundary.outputs.get(name):
            raise UsageError(f"`{name}` is both an input and an output; give it the same layout as both")
    return boundary


def _ranks(infos: Iterable[onnx.ValueInfoProto]) -> Ranks:
    tensors = {info.name: info.type.tensor_type for info in infos if info.type.HasField("tensor_type")}
    return {name: len(tensor.shape.dim) if tensor.HasField("shape") else None for name, tensor in tensors.items()}


def _as_texts(layouts: object) -> list[str]:
    """As on the command line. What has the wrong type becomes a text that is refused."""
    if isinstance(layouts, Mapping):
        pairs = {name: how if isinstance(how, tuple | list) else [how] for name, how in layouts.items()}
        return [":".join(map(str, [name, *how])) for name, how in pairs.items()]
    return list(map(str, layouts if isinstance(layouts, Iterable) and not isinstance(layouts, str) else [layouts]))


def _vectors(role: str, layouts: Layouts, ranks: Ranks) -> dict[str, PermuteVector]:
    vectors: dict[str, PermuteVector] = {}
    for text in _as_texts(layouts):
        *prefix, old, new = text.rsplit(":", 2) if ":" in text else (text, "")
        old, new = old.lower(), new.lower()
        if not old.isalpha() or len(set(old)) != len(old) or sorted(old) != sorted(new):
            raise UsageError(
                f"`{text}` is no {role} layout; write NAME:nchw:nhwc, with the same letters once on each side"
            )
        name = _tensor_meant(role, "".join(prefix), len(old), ranks)
        if name in vectors:
            raise UsageError(f"{role} `{name}` is given two layouts; keep one")
        vectors[name] = tuple(map(old.index, new))
    return {name: vector for name, vector in vectors.items() if vector != orders.identity(len(vector))}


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


def _working_name(name: str) -> str:
    """Marks on names refer to the original's tensor of that name, so until the end a changed one goes by another."""
    return f"{name}__relaid"


def change_layouts(graph: Graph, boundary: Boundary) -> None:
    """Adds the Transposes that make the new interface right. The solver then moves them like any others."""
    main, relaid = graph.main, {}
    for index, (old, info) in enumerate(main.inputs):
        if vector := boundary.inputs.get(old.name):
            new = relaid[old] = Value(_working_name(old.name), main)
            main.inputs[index] = (new, _permuted(info, vector))
            if len(sample := graph.samples.get(old.name, ())) == len(vector):
                graph.samples = {**graph.samples, old.name: [sample[axis] for axis in vector]}
            if old in main.initializers:
                main.initializers[new] = _permuted_default(old, main.initializers.pop(old), vector)
            old.producer = Node(
                "Transpose", [new], main, NO_ATTRIBUTES.replace(perm=orders.invert(vector)), outputs=[old]
            )
            main.nodes.insert(0, old.producer)
    for index, (old, info) in enumerate(main.outputs):
        if vector := boundary.outputs.get(old.name):
            if old.shape is not None and len(old.shape) != len(vector):
                raise UsageError(f"output `{old.name}` has rank {len(old.shape)}; give a layout with as many letters")
            if old not in relaid:
                main.nodes.append(Node("Transpose", [old], main, NO_ATTRIBUTES.replace(perm=vector)))
                relaid[old] = main.nodes[-1].add_output(_working_name(old.name))
            main.outputs[index] = (relaid[old], _permuted(info, vector))
    for old in relaid:
        old.name += "__as_before"


def restore_names(graph: Graph) -> None:
    for value, info in graph.main.inputs + graph.main.outputs:
        value.name = info.name


def _permuted(info: onnx.ValueInfoProto, vector: PermuteVector) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info)
    for dim, axis in zip(copy.type.tensor_type.shape.dim, vector, strict=False):
        dim.CopyFrom(info.type.tensor_type.shape.dim[axis])
    return copy


def _permuted_default(value: Value, default: Weight | onnx.SparseTensorProto, vector: PermuteVector) -> Weight:
    if not isinstance(default, Weight) or len(default.shape) != len(vector):
        raise UsageError(f"input `{value.name}` has a default that cannot take that layout; leave it as it is")
    return default.moved(default.shape, vector, fixed(orders.permute(default.shape, vector)) or ())
