"""Which nodes compute on integers, which tensors share a scale, and which constants are weights."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from layoutopt.chips.quantisers import Settings
from layoutopt.engine.proofs import scalar_of
from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Graph, Node, Value
from layoutopt.quantising.masks import Masks
from layoutopt.report.nodes import place_of

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
NORMS = ("LayerNormalization", "InstanceNormalization", "RMSNormalization")
MOVES = (
    *(*RESHAPES, "Transpose", "Identity", "Slice", "Split", "Gather", "Expand", "Tile", "DepthToSpace", "SpaceToDepth"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "Resize"),
)
_ON_THEIR_FIRST_OPERAND = (
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Elu", "Abs", "Neg", "Pad"),
    *("Softmax", "AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "LpNormalization", "Exp", "Sqrt"),
)
_ON_ALL_OPERANDS = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Concat", "Where", "PRelu", "BatchNormalization")


class Layer(NamedTuple):
    """A node whose second operand is a weight."""

    axis: int | None
    """Of the weight's channels, if each has a scale of its own."""
    input_axis: int
    """The one of the first operand that the weight sums over."""


class Roles:
    def __init__(self, graph: Graph, settings: Settings, keep_float: Sequence[str]) -> None:
        self.nodes, self.index, self.settings = graph.main.nodes, Index(graph), settings
        self.masks = Masks(self.nodes, self.index)
        self.kept = {pattern: [node for node in self.nodes if _is_called(node, pattern)] for pattern in keep_float}
        self.indexing = _making_indices(self.nodes)
        self.tied = _tied_tables(self.index)
        """The Gathers whose table is a layer's weight too, each with that layer."""
        floats = {*self.indexing, *self.masks.makers, *self.tied, *(n for own in self.kept.values() for n in own)}
        self.slots = {node: slots for node in self.nodes if node not in floats and (slots := self._slots(node))}
        """For each node that can run on integers, the operands that it takes so. Weights and biases are apart."""
        self.layers = {node: layer for node in self.slots if (layer := self._layer(node))}
        self.slots |= {node: [0] for node in self.layers}
        self.products = [node for node in self.slots if node.is_a("MatMul") and node.operand(1).varies]
        """A matrix unit takes their second operand as its weight, so that has a width of its own."""
        self.tied = {gather: layer for gather, layer in self.tied.items() if layer in self.layers}
        self.bounds = {node: bound for node in self.slots if (bound := self._bound_behind(node))}
        """The Relu or Clip that a node's rounding does by itself."""
        self._roots: dict[Value, Value] = {}
        for node in filter(self.is_a_move, self.nodes):
            self._roots |= dict.fromkeys(filter(None, node.outputs), self.root(node.operand()))
        for bound in self.bounds.values():
            del self.slots[bound]

    def is_a_move(self, node: Node) -> bool:
        """Its results have the scale of its operand."""
        return node in self.slots and node.is_a(*MOVES) and node.attributes.get("mode") != "cubic"

    def root(self, value: Value) -> Value:
        return self._roots.get(value, value)

    def results(self, node: Node) -> list[Value]:
        return list(filter(None, self.bounds.get(node, node).outputs))

    def tensors(self, node: Node) -> Iterator[Value]:
        """The roots of all that it reads or writes as integers."""
        return map(self.root, (*map(node.operand, self.slots[node]), *self.results(node)))

    def _slots(self, node: Node) -> list[int]:
        is_float = all(value and value.dtype == TensorProto.FLOAT for value in node.outputs)
        if not (is_float and node.outputs and node.result.varies) or node.is_a(*self.settings.in_float):
            return []
        if node.is_a("Pad") and node.input(2) and scalar_of(node.input(2)) != 0:
            return []
        if node.is_a(*LAYERS, *NORMS):
            return [0, 1] if not node.input(2) or _is_a_bias(node) else []
        if node.is_a(*_ON_ALL_OPERANDS):
            return [slot for slot, value in enumerate(node.inputs) if value and value.dtype == TensorProto.FLOAT]
        return [0] if node.is_a(*MOVES, *_ON_THEIR_FIRST_OPERAND) else []

    def _layer(self, node: Node) -> Layer | None:
        if not (node.is_a(*LAYERS, *NORMS) and node.operand(1).is_constant and not node.operand().is_constant):
            return None
        get, rank = node.attributes.get, len(node.operand(1).shape or ())
        axes = {
            "Conv": 0,
            "ConvTranspose": 1 if get("group", 1) == 1 else None,
            "MatMul": 1 if rank == 2 else None,
            "Gemm": 1 - bool(get("transB")),
        }
        axis = axes.get(node.op_type) if node.is_a(*self.settings.per_channel) else None
        return Layer(axis, 1 if node.op_type.startswith("Conv") else 0 if get("transA") else -1)

    def _bound_behind(self, node: Node) -> Node | None:
        bound = self.index.only_reader(node.result) if node.is_a(*LAYERS, "Add") else None
        if not (bound and bound in self.slots and bound.scope is node.scope):
            return None
        is_from_zero = bound.is_a("Clip") and scalar_of(bound.input(1)) == 0 and (scalar_of(bound.input(2)) or 0) > 0
        return bound if bound.is_a("Relu") or is_from_zero else None


def _is_a_bias(node: Node) -> bool:
    weight, bias, get = node.operand(1), node.operand(2), node.attributes.get
    if node.is_a("Gemm") and (get("alpha", 1), get("beta", 1)) != (1, 1):
        return False
    width = (node.result.shape or ())[-1:] if node.is_a("Gemm") else (bias.shape or ())[:1]
    return weight.is_constant and bias.is_constant and node.operand().varies and bias.shape == width


def _is_called(node: Node, pattern: str) -> bool:
    """A pattern names a module or a node, and all that is inside it."""
    place, wanted = place_of(node), f"*.{pattern.lower().replace('/', '.').strip('.')}.*"
    return any(fnmatchcase(f".{name.lower().replace('/', '.')}.", wanted) for name in (place.users_name, place.name))


def _making_indices(nodes: Iterable[Node]) -> set[Node]:
    """From each Cast to an integer, up to the nearest layer."""
    pending = [node for node in nodes if node.is_a("Cast") and "INT" in TensorProto.DataType.Name(node.result.dtype)]
    found = set(pending)
    for node in pending:
        makers = {value.producer for value in node.inputs if value and value.dtype == TensorProto.FLOAT}
        pending += (new := [maker for maker in makers - found if maker and not maker.is_a(*LAYERS)])
        found.update(new)
    return found


def _tied_tables(index: Index) -> dict[Node, Node]:
    tied: dict[Node, Node] = {}
    for gather in index.nodes(["Gather"]):
        table = gather.operand().weight
        if table and len(table.shape) == 2 and not gather.attributes.get("axis") and gather.scope is index.graph.main:
            for conv in index.nodes(["Conv"]):
                weight = conv.operand(1).weight
                if weight and weight.shape == (*table.shape, 1, 1) and conv.attributes.get("group", 1) == 1:
                    tied |= {gather: conv} if np.array_equal(table.array(), weight.array()[..., 0, 0]) else {}
    return tied
