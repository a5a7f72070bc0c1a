"""Walks over the nested parts of a ModelProto."""

from collections.abc import Iterable, Iterator

import onnx

FIRST_IR_WITH_FUNCTIONS = 8


def plain_domain(spelling: str) -> str:
    """The standard domain has two spellings."""
    return "" if spelling == "ai.onnx" else spelling


_PLAIN_ATTRIBUTES = frozenset(
    {onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT, onnx.AttributeProto.STRING}
)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of all their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Every node of the graph, of its subgraphs and of the model's functions."""
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor: initializers and attributes, dense and sparse. The graph's initializers come first."""
    yield from _graph_tensors(model.graph)
    for function in model.functions:
        yield from _attribute_tensors(function.attribute_proto)
        yield from _node_tensors(function.node)
    for training in model.training_info:
        yield from _graph_tensors(training.initialization)
        yield from _graph_tensors(training.algorithm)


def _graph_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _sparse_parts(graph.sparse_initializer)
    yield from _node_tensors(graph.node)


def _node_tensors(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    return _attribute_tensors(attribute for node in nodes for attribute in node.attribute)


def _attribute_tensors(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        if attribute.type in _PLAIN_ATTRIBUTES or attribute.ref_attr_name:
            continue
        if attribute.type == attribute.TENSOR:
            yield attribute.t
        elif attribute.type == attribute.SPARSE_TENSOR:
            yield from _sparse_parts([attribute.sparse_tensor])
        elif attribute.type == attribute.GRAPH:
            yield from _graph_tensors(attribute.g)
        yield from attribute.tensors
        yield from _sparse_parts(attribute.sparse_tensors)
        for graph in attribute.graphs:
            yield from _graph_tensors(graph)


def _sparse_parts(tensors: Iterable[onnx.SparseTensorProto]) -> Iterator[onnx.TensorProto]:
    for sparse in tensors:
        yield from (sparse.values, sparse.indices)
