"""Keeps an attention mask's "minus infinity" from setting the range of the scores that it is added to.

The mask is made in float, and saturates where it becomes an integer. That is not exact, so it belongs to quantising
alone: a masked score only has to lie far enough below all the others.
"""

from collections.abc import Sequence

from onnx import TensorProto
from onnx.numpy_helper import to_array

from layoutopt.graph.index import Index
from layoutopt.graph.model import RESHAPES, Node, Value

MASKING = -1000.0
"""A constant or an input that reaches this far down, on its way to a Softmax, is a mask."""
MARGIN = 18.0
"""A thousand scores this far below the lowest real one weigh as much as one step of 16 bits."""
_ENDS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Softmax", "Shape")


class Masks:
    """They follow from the graph, so they hold even if no sample has anything masked."""

    def __init__(self, nodes: Sequence[Node], index: Index) -> None:
        softmaxes = [node for node in nodes if node.is_a("Softmax")]
        upstream = {node.operand() for node in softmaxes}
        for node in reversed(nodes):
            if not node.is_a(*_ENDS) and not upstream.isdisjoint(node.outputs):
                upstream.update(filter(None, node.inputs))
        self.lowest = {value: low for value in upstream if (low := _lowest(value)) <= MASKING}
        self.fed = {value for value in upstream if not value.producer and value.varies and _is_added(value, index)}
        """Float inputs that may bring a mask along."""
        self.tensors = {*self.lowest, *self.fed}
        for node in nodes:
            if not node.is_a(*_ENDS) and not self.tensors.isdisjoint(node.inputs):
                self.tensors.update(v for v in node.outputs if v and v in upstream and v.dtype == TensorProto.FLOAT)
        self.scores = {node.operand() for node in softmaxes} & self.tensors
        self.joins = {v.producer for v in self.scores if v.producer and v.producer.is_a("Add", "Where")}
        self.makers = {value.producer for value in self.tensors} - self.joins
        """They stay in float."""
        self.flags = _inputs_behind(nodes, self.tensors - self.scores)
        """The inputs that may say which tokens are padding."""


def _lowest(value: Value) -> float:
    maker = value.producer
    filler = maker.attributes.get("value") if maker and maker.is_a("ConstantOfShape") else None
    if value.dtype != TensorProto.FLOAT or not (filler or value.is_constant):
        return 0
    return float((to_array(filler) if filler else value.array()).min(initial=0))


def _is_added(value: Value, index: Index) -> bool:
    readers = index.readers[value]
    return value.dtype == TensorProto.FLOAT and all(node.is_a("Add", "Slice", "Expand", *RESHAPES) for node in readers)


def _inputs_behind(nodes: Sequence[Node], tensors: set[Value]) -> set[str]:
    found = set(tensors)
    for node in reversed(nodes):
        if not node.is_a(*_ENDS) and not found.isdisjoint(node.outputs):
            found.update(filter(None, node.inputs))
    return {value.name for value in found if not value.producer and value.varies}
