"""Follows small tensors element by element: shapes, and the arithmetic that exporters do on them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from layoutopt.algebra.sizes import Expressions, Size, fixed, is_length, product, unknown
from layoutopt.graph.dtypes import INDICES
from layoutopt.graph.model import Array, Node, Value
from layoutopt.rules.signature import numbers_at

MAX_ELEMENTS = 64
FOLLOWED_TYPES = INDICES | {TensorProto.BOOL, TensorProto.FLOAT, TensorProto.DOUBLE}
_TYPICAL_NUMBER = 16


def elements(value: Value | None) -> list[Size] | None:
    """The numbers in a short integer tensor. Those that only a run can tell become symbols."""
    if value is None or value.dtype not in INDICES or value.shape is None:
        return None
    if value.contents is None:
        shape = fixed(value.shape)
        if shape is None or len(shape) > 1 or sum(shape) > MAX_ELEMENTS:
            return None
        return [unknown(_TYPICAL_NUMBER, is_length=False) for _ in range(sum(shape) if shape else 1)]
    found: list[Size] = value.contents.ravel().tolist()
    return found


def follow(node: Node, expressions: Expressions) -> Array | None:
    """The contents of the node's result, if they can be told."""
    if node.op_type not in ("Shape", "Size") and all(value is None or value.contents is None for value in node.inputs):
        return None
    result = node.outputs[0] if node.outputs else None
    if result is None or result.shape is None or result.dtype not in FOLLOWED_TYPES:
        return None
    shape = fixed(result.shape)
    if shape is None or not 0 < math.prod(shape) <= MAX_ELEMENTS:
        return None
    try:
        with np.errstate(all="raise"):
            found = _evaluate(node, shape, expressions)
            return None if found is None else _as_contents(np.asarray(found).reshape(shape), result.dtype)
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return None


def _as_contents(array: Array, dtype: int) -> Array | None:
    if array.dtype != object or not any(hasattr(element, "symbols") for element in array.flat):
        return array.astype(helper.tensor_dtype_to_np_dtype(dtype))
    return array if dtype in INDICES else None


def _evaluate(node: Node, shape: tuple[int, ...], expressions: Expressions) -> Any:
    op_type, first = node.op_type, node.input(0)
    if op_type in ("Shape", "Size"):
        if first is None or first.shape is None:
            return None
        sizes = first.shape[node.attributes.get("start", 0) : node.attributes.get("end")]
        return np.array(sizes if op_type == "Shape" else product(sizes), object)
    if op_type == "ConstantOfShape":
        fill = node.attributes.get("value")
        return np.full(shape, numpy_helper.to_array(fill).item() if fill else 0)
    if op_type == "Concat" and len(shape) == 1 and any(value and value.contents is not None for value in node.inputs):
        parts = [elements(value) for value in node.inputs]
        if None not in parts:
            return np.array([element for part in parts for element in part or []], object)
    arrays = [value.contents for value in node.inputs if value and value.contents is not None]
    if not arrays or len(arrays) != sum(map(bool, node.inputs)):
        return None
    if op_type in _MOVES:
        return _MOVES[op_type](node, shape, *arrays)
    if op_type == "Pow":
        return _exact_root(*arrays)
    if arrays[0].dtype.kind == "f":
        return _FLOAT_ARITHMETIC[op_type](*arrays) if op_type in _FLOAT_ARITHMETIC else None
    operation = _integer_arithmetic(node, expressions)
    return operation and np.frompyfunc(operation, len(arrays), 1)(*(array.astype(object) for array in arrays))


def _integer_arithmetic(node: Node, expressions: Expressions) -> Callable[..., Any] | None:
    operations: dict[str, Callable[..., Any]] = {
        "Add": expressions.add,
        "Sub": lambda a, b: expressions.add(a, b * -1),
        "Mul": lambda a, b: a * b,
        "Neg": lambda a: a * -1,
        "Div": expressions.divide,
        "Mod": expressions.modulo,
        "Equal": _equal,
        "Not": lambda a: not a,
    }
    return None if node.attributes.get("fmod") else operations.get(node.op_type)


def _exact_root(base: Array, exponent: Array) -> Array | None:
    """Vision transformers find the side of their grid of patches this way."""
    root = np.sqrt(base.astype(float)).round()
    return root if np.all(exponent == 0.5) and np.all(root * root == base) else None


def _equal(a: Size, b: Size) -> bool:
    is_negative_against_length = any(isinstance(x, int) and x < 0 and is_length(y) for x, y in ((a, b), (b, a)))
    if a == b or is_negative_against_length or (isinstance(a, int) and isinstance(b, int)):
        return a == b
    raise ValueError("only a run can tell")


def slices(node: Node) -> list[tuple[int, Size, Size, int]] | None:
    """A Slice's axis, start, end and step, for each axis that it names."""
    starts: list[Size] | list[int] | None
    ends: list[Size] | list[int] | None
    if node.input(1):
        starts, ends, axes, steps = (
            elements(node.input(1)),
            elements(node.input(2)),
            numbers_at(node, 3),
            numbers_at(node, 4),
        )
    else:
        starts, ends, axes, steps = numbers_at(node, "starts"), numbers_at(node, "ends"), numbers_at(node, "axes"), None
    if starts is None or ends is None or (node.input(3) and axes is None) or (node.input(4) and steps is None):
        return None
    return list(zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=False))


def _slice(node: Node, shape: tuple[int, ...], data: Array, *rest: Array) -> Array | None:
    ranges = slices(node)
    for axis, start, end, step in ranges or []:
        data = data[(slice(None),) * (axis % data.ndim) + (slice(start, end, step),)]
    return None if ranges is None else data


_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"], lambda node, shape, x, *_: x),
    "Concat": lambda node, shape, *parts: np.concatenate(parts, node.attributes.get("axis", 0)),
    "Expand": lambda node, shape, x, _: np.broadcast_to(x, shape),
    "Gather": lambda node, shape, x, at: np.asarray(np.take(x, at, node.attributes.get("axis", 0)), x.dtype),
    "Slice": _slice,
    "Transpose": lambda node, shape, x: np.transpose(x, node.attributes.get("perm")),
    "Where": lambda node, shape, *arrays: np.where(*arrays),
}
# Only what IEEE 754 rounds one way, so that every runtime gets the same.
_FLOAT_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Ceil": np.ceil,
    "Floor": np.floor,
}
FOLLOWED = {*_MOVES, *_FLOAT_ARITHMETIC, "Shape", "Size", "ConstantOfShape", "Neg", "Mod", "Pow", "Equal", "Not"}
