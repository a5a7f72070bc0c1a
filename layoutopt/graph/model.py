"""Values, nodes, scopes and the graph that holds them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import networkx as nx
import numpy as np
import onnx

from layoutopt.algebra.sizes import Expressions, Shape
from layoutopt.files import Source, Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES, Attributes

Array: TypeAlias = np.ndarray[Any, Any]
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# onnxruntime's quantiser writes these for 16 bits before opset 21. They are the standard ones with more types.
_AS_STANDARD = {("com.microsoft", "QuantizeLinear"), ("com.microsoft", "DequantizeLinear")}


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, sequence or optional, with what is known about it."""

    name: str
    scope: Scope = field(repr=False)
    producer: Node | None = field(default=None, repr=False)
    dtype: int = 0
    shape: Shape | None = None
    weight: Weight | None = None
    """Its data, if it is a stored constant. An initializer that can be overridden is none."""
    contents: Array | None = None
    """Its elements, if they are few and known. An array of objects holds symbolic sizes."""
    container: bytes | None = None
    """Its serialised type, if it is no tensor."""
    is_guessed: bool = False
    """Whether its sample size rests on a guess, as behind an unknown operator."""
    varies: bool = False
    """Whether it depends on the data that the model is fed, so that no converter can make it a constant."""
    extent: tuple[Any, Any] | None = None
    """What `engine/extents.py` has found out about its elements, once it was asked."""

    @property
    def numbers(self) -> Array | None:
        """Its elements, if they are few and the same in every run."""
        return None if self.contents is None or self.contents.dtype == object else self.contents

    @property
    def is_constant(self) -> bool:
        return self.weight is not None or self.numbers is not None

    def array(self) -> Array:
        """The elements of a constant."""
        numbers = self.numbers
        if numbers is not None:
            return numbers
        assert self.weight
        return self.weight.array()


@dataclass(eq=False, slots=True)
class Node:
    op_type: str
    inputs: list[Value | None]
    scope: Scope = field(repr=False)
    attributes: Attributes = NO_ATTRIBUTES
    domain: str = ""
    name: str = ""
    outputs: list[Value | None] = field(default_factory=list)
    bodies: tuple[tuple[str, Scope], ...] = ()
    """Subgraphs, each with its attribute's name."""
    proto: onnx.NodeProto | None = field(default=None, repr=False)
    """The node as it was read, for its documentation and metadata."""
    origins: tuple[onnx.NodeProto, ...] = field(default=(), repr=False)
    """The nodes of the user's model that it stands for, the foremost first."""
    members: tuple[Node, ...] = ()
    """The nodes that a composite stands for, in running order."""

    def is_a(self, *op_types: str) -> bool:
        """Whether it is one of these standard operators."""
        return self.op_type in op_types and (not self.domain or (self.domain, self.op_type) in _AS_STANDARD)

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def operand(self, index: int = 0) -> Value:
        """Raises IndexError for one that is absent."""
        if (value := self.inputs[index]) is None:
            raise IndexError(index)
        return value

    def fed_by(self, *op_types: str) -> Node | None:
        """The maker of the first input, if it is one of these operators and stands in the same scope."""
        maker = value.producer if (value := self.input(0)) else None
        is_fit = maker and maker.is_a(*op_types) and maker.scope is self.scope and maker.outputs[0] is value
        return maker if is_fit and maker and maker.input(0) else None

    @property
    def result(self) -> Value:
        """The first output, where it is known to be there."""
        value = self.outputs[0]
        assert value is not None
        return value

    @property
    def title(self) -> str:
        """How messages refer to the node."""
        name = self.name or next((value.name for value in self.outputs if value), "")
        return f"{self.op_type} `{name}`"

    def like(self, inputs: list[Value | None], scope: Scope, attributes: Attributes | None = None) -> Node:
        """The same node on other inputs, still without outputs and subgraphs."""
        attributes = attributes or self.attributes
        return Node(self.op_type, inputs, scope, attributes, self.domain, self.name, [], (), self.proto, self.origins)

    def add_output(self, name: str, dtype: int = 0, shape: Shape | None = None) -> Value:
        value = Value(name, self.scope, self, dtype, shape)
        self.outputs.append(value)
        return value


@dataclass(eq=False, slots=True)
class Scope:
    """The main graph or a subgraph. Its nodes are in an order in which they can run."""

    proto: onnx.GraphProto = field(repr=False)
    parent: Scope | None = field(default=None, repr=False)
    inputs: list[tuple[Value, onnx.ValueInfoProto]] = field(default_factory=list)
    outputs: list[tuple[Value, onnx.ValueInfoProto]] = field(default_factory=list)
    initializers: dict[Value, Weight | onnx.SparseTensorProto] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    is_loop: bool = False
    runs: int = 1
    """How often it runs in one run of the model, as far as can be told."""

    def lineage(self) -> list[Scope]:
        """This scope and those around it, from the inside out."""
        return [self, *self.parent.lineage()] if self.parent else [self]

    def values(self) -> Iterator[Value]:
        """Those that it defines itself."""
        yield from (value for value, _ in self.inputs)
        yield from self.initializers
        yield from (value for node in self.nodes for value in node.outputs if value)

    def scopes(self) -> Iterator[Scope]:
        yield self
        for node in self.nodes:
            for _, body in node.bodies:
                yield from body.scopes()

    def all_nodes(self) -> Iterator[Node]:
        """Every node at any depth, each after the nodes that it depends on."""
        for node in self.nodes:
            for _, body in node.bodies:
                yield from body.all_nodes()
            yield node


@dataclass(eq=False)
class Graph:
    source: Source
    main: Scope
    opsets: dict[str, int]
    functions: list[onnx.FunctionProto]
    annotations: dict[str, onnx.ValueInfoProto]
    """The file's `value_info`. It is often stale, so it proves nothing."""
    samples: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Typical shapes of the inputs. They weigh costs, and prove nothing."""
    expressions: Expressions = field(default_factory=Expressions)
    """The symbols that the last inference gave to computed sizes."""
    answers: dict[Any, Any] = field(default_factory=dict)
    """What ONNX's inference has said, by the question."""

    @property
    def opset(self) -> int:
        return self.opsets.get("", 0)


def reads(node: Node) -> Iterator[Value]:
    """A node's inputs, and all that its subgraphs read."""
    yield from filter(None, node.inputs)
    for _, body in node.bodies:
        yield from (value for inner in body.nodes for value in reads(inner))
        yield from (value for value, _ in body.outputs)


def dataflow(nodes: list[Node]) -> nx.DiGraph[Node]:
    flow: nx.DiGraph[Node] = nx.DiGraph()
    flow.add_nodes_from(nodes)
    flow.add_edges_from(
        [(value.producer, node) for node in nodes for value in reads(node) if value.producer in flow and value.producer]
    )
    return flow
