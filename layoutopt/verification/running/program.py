"""A model in parts, from which any stretch can be put together and run without copying the other weights."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx

from layoutopt.files.protos import subgraphs
from layoutopt.interface.ports import dims_of
from layoutopt.runtimes.reference import REFERENCE, ReferenceRuntime

# Operators that only move their first operand's elements about.
MOVERS = frozenset({"Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"})


@dataclass(frozen=True, eq=False)
class Program:
    """`header` holds the versions and the functions. Nodes are in order, and have names of their own."""

    header: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    inputs: dict[str, onnx.TypeProto]
    outputs: dict[str, onnx.TypeProto]
    initializers: dict[str, onnx.TensorProto]
    sparse_initializers: dict[str, onnx.SparseTensorProto]
    folder: Path | None  # of its external data
    given_names: dict[str, str]  # what the model itself calls each node
    is_random: bool
    runtime: ReferenceRuntime = REFERENCE

    @cached_property
    def positions(self) -> dict[str, int]:
        """For each computed tensor, in order, the index of its node."""
        return {name: index for index, node in enumerate(self.nodes) for name in node.output if name}

    @cached_property
    def operands(self) -> list[list[str]]:
        return [reads(node) for node in self.nodes]

    @cached_property
    def readers(self) -> dict[str, list[onnx.NodeProto]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                readers[name].append(node)
        return dict(readers)

    @cached_property
    def varying(self) -> set[str]:
        """The tensors that depend on the values of the inputs, and not just on their shapes."""
        varying = {name for name, kind in self.inputs.items() if 0 not in (dims_of(name, kind) or ())}
        for node, operands in zip(self.nodes, self.operands, strict=True):
            if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(operands):
                varying.update(filter(None, node.output))
        return varying

    def producer(self, name: str) -> onnx.NodeProto | None:
        return self.nodes[self.positions[name]] if name in self.positions else None

    def constant(self, name: str) -> onnx.TensorProto | None:
        node = self.producer(name)
        if node and node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return node.attribute[0].t
        return self.initializers.get(name)

    def upstream(self, names: Iterable[str], stop: Container[str] = ()) -> list[int]:
        """The nodes that it takes to compute the tensors, given those in `stop`."""
        pending = [self.positions[name] for name in names if name in self.positions]
        found = set(pending)
        while pending:
            for name in self.operands[pending.pop()]:
                index = self.positions.get(name)
                if index is not None and index not in found and name not in stop:
                    found.add(index)
                    pending.append(index)
        return sorted(found)

    def read_by(self, indices: Iterable[int]) -> set[str]:
        return {name for index in indices for name in self.operands[index]}


def reads(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
        names += [name for name in used if name not in local]
    return names


def integer_attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)


def permutation(transpose: onnx.NodeProto) -> tuple[int, ...]:
    """Empty if the node leaves it out, and so reverses the axes."""
    return next((tuple(attribute.ints) for attribute in transpose.attribute if attribute.name == "perm"), ())
