"""The constants that a law writes: literals that must survive their type, and weights that are computed late."""

import logging
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from layoutopt.algebra.sizes import fixed
from layoutopt.engine.proofs import require
from layoutopt.files import Source, Weight
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import RESHAPES, Array, Graph, Node, Value
from layoutopt.runtimes.reference import REFERENCE, RunError

log = logging.getLogger(__name__)
_FOLDED = ("Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "MatMul", "ReduceSum", "Concat", "Gather", "Slice", "Pad")


def literal(numbers: Any, dtype: int | None) -> Array:
    """Without a type to go by, integers are int64 and others float32. A number may be rounded, but not lost."""
    exact = np.asarray(numbers)
    plain = (
        np.int64
        if exact.dtype.kind == "i" or (isinstance(numbers, list | tuple) and not exact.size)
        else np.float32
        if exact.dtype == float
        else None
    )
    with np.errstate(all="ignore"):
        typed = exact.astype(helper.tensor_dtype_to_np_dtype(dtype) if dtype else plain or exact.dtype)
    if typed.dtype != exact.dtype and typed.dtype.kind in "iub":
        require(np.array_equal(typed, exact))
    elif typed.dtype != exact.dtype:
        require(np.array_equal(np.isfinite(typed), np.isfinite(exact)), typed.any() or not exact.any())
    return typed


def require_as_attribute(number: float, dtype: int) -> None:
    """An attribute is a float32, whatever the data is."""
    with np.errstate(all="ignore"):
        stored = float(np.float32(number))
    require(stored == number or (dtype != TensorProto.DOUBLE and abs(stored - number) <= 1e-6 * abs(number)))


def stored(value: Value) -> Weight:
    return value.weight or Weight.of(value.array())


def folded(node: Node, opset: int) -> Weight | None:
    """The result of a node on constants alone. A weight is not read before it is written."""
    result = node.result
    if node.domain or len(node.outputs) > 1:
        return None
    if result.numbers is not None:
        return Weight.of(result.numbers)
    shape = None if result.shape is None else fixed(result.shape)
    if shape is None or not node.input(0) or not all(value.is_constant for value in node.inputs if value):
        return None
    first = stored(node.operand())
    if node.is_a("Identity", *RESHAPES):
        return first.moved((first.size,), (0,), shape)
    if node.is_a("Transpose"):
        return first.mapped(lambda array: array.transpose(node.attributes.get("perm")), shape)
    is_safe = node.is_a(*_FOLDED) and result.dtype in FLOATS
    return first.mapped(lambda array: _evaluated(node, array, opset), shape) if is_safe else None


def _evaluated(node: Node, first: Array, opset: int) -> Array:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    names = [f"in{slot}" if value else "" for slot, value in enumerate(node.inputs)]
    proto = helper.make_node(node.op_type, names, ["out"])
    proto.attribute.extend(node.attributes.protos)
    feeds = {name: value.array() for name, value in zip(names[1:], node.inputs[1:], strict=True) if value}
    (result,) = ReferenceEvaluator(proto, opsets={"": opset}).run(None, {names[0]: first, **feeds})
    return np.asarray(result, first.dtype)


def evaluate(candidates: list[Node], values: list[Value], graph: Graph) -> list[Array]:
    """Runs those of the nodes that the values need. Gives nothing if onnxruntime cannot."""
    needed, nodes = set(values), []
    for node in reversed(candidates):
        if len(node.outputs) == 1 and node.outputs[0] in needed and not node.result.is_constant:
            needed.update(filter(None, node.inputs))
            proto = helper.make_node(node.op_type, [v.name if v else "" for v in node.inputs], [node.result.name])
            proto.attribute.extend(node.attributes.protos)
            nodes.append(proto)
    constants = [numpy_helper.from_array(value.array(), value.name) for value in needed if value.is_constant]
    outputs = [helper.make_empty_tensor_value_info(value.name) for value in values]
    part = helper.make_graph(nodes[::-1], "constants", [], outputs, constants)
    opsets = [helper.make_opsetid("", graph.opset)]
    model = helper.make_model(part, opset_imports=opsets, ir_version=max(4, graph.source.proto.ir_version))
    try:
        return REFERENCE.load(Source(model)).run({})
    except RunError as error:
        log.debug("constants are left to be computed at run time: %s", error)
        return []
