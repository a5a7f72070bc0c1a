"""Gives the model's inputs and outputs another layout, or fixed sizes."""

from collections.abc import Sequence

import onnx

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import Size, fixed
from layoutopt.errors import UsageError
from layoutopt.files import Source, Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.reading import read
from layoutopt.graph.tidying import drop_unread
from layoutopt.interface import Interface
from layoutopt.passes.runner import Work


def _working_name(name: str) -> str:
    """Marks on names refer to the original's tensor of that name, so until the end a changed one goes by another."""
    return f"{name}__relaid"


def first_graph(source: Source, interface: Interface) -> Graph:
    """The model as it came, at the sample sizes. With `fix_shapes`, those become the inputs' own."""
    graph = read(source)
    graph.samples = interface.sample_shapes
    if interface.fix_shapes:
        graph.main.inputs = [(value, _sized(info, graph.samples.get(info.name))) for value, info in graph.main.inputs]
    drop_unread(graph, constants_only=True)
    return graph


def fix_outputs(work: Work) -> None:
    if work.options.interface.fix_shapes:
        work.graph.main.outputs = [(value, _sized(info, value.shape)) for value, info in work.graph.main.outputs]


def _sized(info: onnx.ValueInfoProto, shape: Sequence[Size] | None) -> onnx.ValueInfoProto:
    if shape is None or not info.type.HasField("tensor_type"):
        return info
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info)
    dims = copy.type.tensor_type.shape.dim
    if len(dims) != len(shape):
        del dims[:]
        dims.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    for dim, size in zip(dims, shape, strict=True):
        if isinstance(size, int):
            dim.dim_value = size
    return copy


def change_layouts(work: Work) -> bool:
    """Adds the Transposes that make the new interface right. The solver then moves them like any others."""
    graph, interface = work.graph, work.options.interface
    main, relaid = graph.main, {}
    for index, (old, info) in enumerate(main.inputs):
        if vector := interface.input_vectors.get(old.name):
            new = relaid[old] = Value(_working_name(old.name), main)
            main.inputs[index] = (new, permuted_info(info, vector))
            if len(sample := graph.samples.get(old.name, ())) == len(vector):
                graph.samples = {**graph.samples, old.name: [sample[axis] for axis in vector]}
            if old in main.initializers:
                main.initializers[new] = _permuted_default(old, main.initializers.pop(old), vector)
            old.producer = Node(
                "Transpose", [new], main, NO_ATTRIBUTES.replace(perm=orders.invert(vector)), outputs=[old]
            )
            main.nodes.insert(0, old.producer)
    for index, (old, info) in enumerate(main.outputs):
        if vector := interface.output_vectors.get(old.name):
            if old.shape is not None and len(old.shape) != len(vector):
                raise UsageError(f"output `{old.name}` has rank {len(old.shape)}; give a layout with as many letters")
            if old not in relaid:
                main.nodes.append(Node("Transpose", [old], main, NO_ATTRIBUTES.replace(perm=vector)))
                relaid[old] = main.nodes[-1].add_output(_working_name(old.name))
            main.outputs[index] = (relaid[old], permuted_info(info, vector))
    for old in relaid:
        old.name += "__as_before"
    return bool(relaid)


def restore_names(work: Work) -> bool:
    renamed = [entry for entry in work.graph.main.inputs + work.graph.main.outputs if entry[0].name != entry[1].name]
    for value, info in renamed:
        value.name = info.name
    return bool(renamed)


def permuted_info(info: onnx.ValueInfoProto, vector: PermuteVector) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info)
    for dim, axis in zip(copy.type.tensor_type.shape.dim, vector, strict=False):
        dim.CopyFrom(info.type.tensor_type.shape.dim[axis])
    return copy


def _permuted_default(value: Value, default: Weight | onnx.SparseTensorProto, vector: PermuteVector) -> Weight:
    if not isinstance(default, Weight) or len(default.shape) != len(vector):
        raise UsageError(f"input `{value.name}` has a default that cannot take that layout; leave it as it is")
    return default.moved(default.shape, vector, fixed(orders.permute(default.shape, vector)) or ())
