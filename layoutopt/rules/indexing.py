"""Operators that look elements up, or put them in place, by index."""

from layoutopt.graph.model import Node
from layoutopt.rules.signature import (
    Axis,
    Coordinates,
    NotProvenError,
    Rule,
    Signature,
    labels_of,
    letters,
    pick,
    shape_of,
    without,
)


def _gather(node: Node, opset: int) -> list[Signature]:
    data, indices = labels_of(node), labels_of(node, 1).upper()
    axis = pick(data, [node.attributes.get("axis", 0)])
    grouping = f"({data.replace(axis, f'({axis}{indices})')})"
    signature = Signature((data, indices), (data.replace(axis, indices),), (Axis("axis", axis),), axis, grouping)
    return [signature._replace(kernel="gather", works_on=axis)]


def _by_elements(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    axis = pick(labels, [node.attributes.get("axis", 0)])
    return [Signature((labels,) * len(node.inputs), (labels,), (Axis("axis", axis),), whole=labels, works_on=axis)]


def _by_coordinates(node: Node, opset: int) -> list[Signature]:
    """GatherND and ScatterND: `z`, the last axis of the indices, holds one coordinate for each addressed axis."""
    data, index_shape = labels_of(node), shape_of(node, 1)
    batch = data[: node.attributes.get("batch_dims", 0)]
    if len(index_shape) <= len(batch) or not isinstance(index_shape[-1], int):
        raise NotProvenError
    addressed = data[len(batch) :][: index_shape[-1]]
    rest = without(data, batch + addressed)
    points = letters(len(index_shape) - len(batch) - 1).upper()
    indices, slices = batch + points + "z", batch + points + rest

    is_constant = node.operand(1).is_constant
    is_gather = node.op_type == "GatherND"
    # Without a reduction the last of two equal points wins, so the points keep their order.
    any_order = is_gather or node.attributes.get("reduction", "none") != "none"
    groups = [f"({batch})", f"({points})" if any_order else points, f"({addressed})" if is_constant else addressed]
    return [
        Signature(
            (data, indices) if is_gather else (data, indices, slices),
            (slices if is_gather else data,),
            (Coordinates(1, addressed),) if is_constant else (),
            whole=batch + addressed + points + "z",
            grouping=f"[{''.join(groups)}z({rest})]",
        )
    ]


def _one_hot(node: Node, opset: int) -> list[Signature]:
    result = letters(len(shape_of(node)) + 1)
    axis = pick(result, [node.attributes.get("axis", -1)])
    return [Signature((without(result, axis),), (result,), (Axis("axis", axis),), whole=axis)]


_BY_ELEMENTS = Rule("index", "abcd, abcd -> abcd", "`axis`", _by_elements)
_COORDINATES = "the columns of constant indices; addressed axes stay in front"

RULES = {
    "Gather": Rule("index", "abc, ij -> ijbc", "`axis`; the indices' axes stay together", _gather),
    **dict.fromkeys(["GatherElements", "ScatterElements", "Scatter"], _BY_ELEMENTS),
    "GatherND": Rule("index", "abcd, iz -> icd", _COORDINATES, _by_coordinates),
    "ScatterND": Rule("index", "abcd, iz, icd -> abcd", _COORDINATES, _by_coordinates),
    "OneHot": Rule("index", "abc -> abcd", "`axis`", _one_hot),
}
