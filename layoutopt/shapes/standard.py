"""ONNX's own inference, one node at a time, with symbolic sizes passed through by name."""

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import onnx
from onnx import helper, numpy_helper

from layoutopt.algebra.sizes import Product, Size
from layoutopt.graph.dtypes import INDICES
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.rules.schemas import schema_of
from layoutopt.shapes.checks import check_axes

Partial: TypeAlias = tuple[Size | None, ...]
"""A shape with gaps."""
_SIZED_BY_FLOATS = frozenset({"OneHot", "Range", "Resize", "Upsample"})


class Facts(NamedTuple):
    dtype: int = 0
    shape: Partial | None = None
    container: bytes | None = None


class StandardInference:
    """Layers repeat, so each answer is kept for the next node that asks the same."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._answers: dict[Hashable, list[Facts] | None] = graph.answers
        self._sizes: dict[str, Product] = {}

    def __call__(self, node: Node) -> list[Facts] | None:
        """None if ONNX does not know the operator, or takes the node for invalid."""
        inputs = tuple([v and (v.dtype, v.shape, v.container, _telling(node, v) and _bytes(v)) for v in node.inputs])
        question = (self._graph.opset, node.domain, node.op_type, node.attributes.key, len(node.outputs), inputs)
        if question not in self._answers:
            check_axes(node, self._graph.opset)
            self._answers[question] = self._ask(node)
        return self._answers[question]

    def _ask(self, node: Node) -> list[Facts] | None:
        if not (schema := schema_of(node.op_type, self._graph.opsets.get(node.domain, 0), node.domain)):
            return None
        given = {f"in{index}": value for index, value in enumerate(node.inputs) if value}
        types = {name: self._type(value) for name, value in given.items()}
        types[""] = onnx.TypeProto()  # onnx 1.16 looks up absent inputs too
        names = [f"in{index}" if value else "" for index, value in enumerate(node.inputs)]
        outputs = [f"out{index}" for index in range(len(node.outputs))]
        try:
            proto = helper.make_node(node.op_type, names, outputs, domain=node.domain)
            proto.attribute.extend(node.attributes.protos)
            known = {name: value.numbers for name, value in given.items() if _telling(node, value)}
            data = {name: numpy_helper.from_array(array) for name, array in known.items() if array is not None}
            imports = [helper.make_opsetid(*entry) for entry in self._graph.opsets.items()]
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
        except Exception:  # its C++ raises several unrelated types
            return None
        guessed = any(not value.dtype and not value.container for value in given.values())
        return [self._facts(found.get(name, onnx.TypeProto()), guessed) for name in outputs]

    def _type(self, value: Value) -> onnx.TypeProto:
        if value.container:
            return onnx.TypeProto.FromString(value.container)
        shape = None if value.shape is None else [self._spell(size) for size in value.shape]
        # Inference wants a type. Float stands in for an unknown one, and is not believed when it comes back.
        return helper.make_tensor_type_proto(value.dtype or onnx.TensorProto.FLOAT, shape)

    def _spell(self, size: Size) -> int | str:
        if isinstance(size, int):
            return size
        self._sizes[repr(size)] = size
        return repr(size)

    def _facts(self, found: onnx.TypeProto, guessed: bool) -> Facts:
        if not found.HasField("tensor_type"):
            return Facts(container=found.SerializeToString() or None)
        tensor = found.tensor_type
        dtype = 0 if guessed and tensor.elem_type == onnx.TensorProto.FLOAT else tensor.elem_type
        if not tensor.HasField("shape"):
            return Facts(dtype)
        sizes = [d.dim_value if d.HasField("dim_value") else self._sizes.get(d.dim_param) for d in tensor.shape.dim]
        return Facts(dtype, tuple(None if isinstance(size, int) and size < 0 else size for size in sizes))


def _telling(node: Node, value: Value) -> bool:
    """Whether the value's numbers may decide a shape. Leaving out biases lets similar layers share an answer."""
    return value.contents is not None and (value.dtype in INDICES or node.op_type in _SIZED_BY_FLOATS)


def _bytes(value: Value) -> bytes | None:
    numbers = value.numbers
    return None if numbers is None else numbers.tobytes()
