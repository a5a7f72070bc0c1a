"""Between which numbers a tensor's elements stay, as far as its makers prove that."""

import math
from typing import NamedTuple

from onnx import TensorProto

from layoutopt.graph.model import RESHAPES, Node, Value

_DEPTH = 12
_PICKING = (*RESHAPES, "Transpose", "Identity", "Expand", "Tile", "Slice", "Split", "Gather", "GatherElements")
_NOT_NEGATIVE = ("Abs", "Relu", "Exp", "Sqrt", "Softplus", "ArgMax", "ArgMin", "NonZero", "NonMaxSuppression")
_KEEPING_THE_SIGN = ("Add", "Mul", "Div", "CumSum", "ReduceSum", "ReduceMax", "ReduceMin", "Floor", "Round", "Cast")


class Bounds(NamedTuple):
    least: float = -math.inf
    most: float = math.inf


def bounds_of(value: Value | None, depth: int = _DEPTH) -> Bounds:
    if value and value.dtype == TensorProto.BOOL:
        return Bounds(0, 1)
    if value and value.is_constant and (numbers := value.array()).size:
        return Bounds(float(numbers.min()), float(numbers.max()))
    if not (value and depth and (node := value.producer)) or node.domain:
        return Bounds()
    is_place = node.is_a("TopK") and value is not node.outputs[0]
    if node.is_a(*_NOT_NEGATIVE) or is_place or _counts_from_the_front(node):
        return Bounds(0)
    if node.is_a("Sigmoid", "HardSigmoid", "Softmax", "Tanh", "Sin", "Cos"):
        return Bounds(-1, 1)
    if node.is_a(*_PICKING):
        return bounds_of(node.input(0), depth - 1)
    if not node.is_a("Clip", "Max", "Min", "Concat", "Where", *_KEEPING_THE_SIGN):
        return Bounds()
    slots = range(3) if node.is_a("Clip") else range(1) if node.is_a("CumSum", "ReduceSum") else range(len(node.inputs))
    is_fork = sum(bool(each and not each.is_constant) for each in node.inputs) > 1
    depth = depth // 2 if is_fork else depth - 1  # so the work stays small
    leasts, mosts = zip(*(bounds_of(node.input(slot), depth) for slot in slots), strict=True)
    match node.op_type:
        case "Clip":
            least, most = node.attributes.get("min", leasts[1]), node.attributes.get("max", mosts[2])
            return Bounds(max(least, leasts[0]), min(most, mosts[0]))
        case "Max":
            return Bounds(max(leasts), max(mosts))
        case "Min":
            return Bounds(min(leasts), min(mosts))
        case "Concat" | "Where":
            return Bounds(min(leasts), max(mosts))
    return Bounds(0) if min(leasts) >= 0 else Bounds()


def _counts_from_the_front(where: Node) -> bool:
    """`Where(i < 0, i + size, i)`. An index that is still negative then was out of range."""
    test = where.fed_by("Less") if where.is_a("Where") else None
    total = where.operand(1).producer if test else None
    if not (test and total and total.is_a("Add") and test.input(0) is total.input(0) is where.input(2)):
        return False
    return bounds_of(test.input(1), 0) == (0, 0) and bounds_of(total.input(1), 0).least > 0
