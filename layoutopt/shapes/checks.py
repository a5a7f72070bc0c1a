"""Refuses nodes that name axes which do not exist."""

from layoutopt.domains.ops.checks import Operand, check_call
from layoutopt.errors import ModelError
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import is_per_tensor
from layoutopt.rules.signature import Where, numbers_at

MAX_RANK = 32
_AXES_INPUT = {"Squeeze": 1, "Unsqueeze": 1, "CumSum": 1, "CumProd": 1, "Slice": 3, "Pad": 3, "DFT": 2}
_MAX_CHECKED_INDICES = 1 << 24


def check_rank(value: Value) -> None:
    if value.shape is not None and len(value.shape) > MAX_RANK:
        raise ModelError(f"tensor `{value.name}` has rank {len(value.shape)}, and the limit is {MAX_RANK}; merge axes")


def check_axes(node: Node, opset: int) -> None:
    first = node.input(0)
    if node.domain or first is None:
        return
    perm = node.attributes.get("perm") if node.op_type == "Transpose" else None
    if perm is not None and not is_permutation(perm):
        raise ModelError(f"{node.title} has perm {perm}, which is no permutation; export the model again")
    if first.shape is None or node.scope.parent:  # a branch may be invalid for ranks that never take it
        return
    rank = len(first.shape)
    if perm is not None and len(perm) != rank:
        raise ModelError(f"{node.title} has perm {perm} for a tensor of rank {rank}; export the model again")
    if node.op_type in ("QuantizeLinear", "DequantizeLinear") and is_per_tensor(node):
        return
    places: list[Where] = ["axis", "axes"]
    if index := _AXES_INPUT.get(node.op_type, node.op_type.startswith("Reduce") and 1):
        places.append(index)
    axes = [axis for where in places for axis in numbers_at(node, where) or [] if isinstance(axis, int)]
    count = rank + {"Unsqueeze": len(axes), "OneHot": 1}.get(node.op_type, 0)
    may_point_past = node.op_type == "Flatten" or (node.op_type.endswith("max") and opset < 11)
    for axis in axes:
        if not -count <= axis < count + may_point_past:
            raise ModelError(f"{node.title} has axis {axis}, out of range for rank {rank}; export the model again")


def is_permutation(perm: object) -> bool:
    return isinstance(perm, list) and all(isinstance(a, int) for a in perm) and sorted(perm) == list(range(len(perm)))


def check_our_operator(node: Node) -> None:
    operands = [_operand(value, wants_values=index == 1) for index, value in enumerate(node.inputs) if value]
    name = node.name or next((value.name for value in node.outputs if value), "")
    check_call(node.op_type, name, node.attributes.values, operands)


def _operand(value: Value, *, wants_values: bool) -> Operand:
    shape = None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)
    readable = wants_values and value.weight is not None and value.weight.size <= _MAX_CHECKED_INDICES
    return Operand(value.dtype, shape, value.weight.array() if readable and value.weight else value.numbers)
