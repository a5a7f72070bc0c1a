"""Operators that work along one axis, or a few, and carry the others along."""

from layoutopt.graph.model import Node
from layoutopt.rules.signature import (
    Axis,
    FirstOf,
    NotProvenError,
    Rule,
    RuntimeAxes,
    Signature,
    Where,
    axes_at,
    labels_of,
    pick,
    without,
)


def along_axis(axis: Where = "axis", *, default: int = 0) -> Rule:
    """Works along one axis of the first input, and treats each line along it alike. That axis may change its size.

    `axis` is the name of the attribute, or the index of the input, that names it.
    """
    return Rule("along an axis", "abcd -> abcd", "`axis`", lambda node, opset: [_along(node, axis, default)])


def _along(node: Node, where: Where, default: int) -> Signature:
    labels = labels_of(node)
    outputs = (labels,) * len(node.outputs)
    axis = axes_at(node, where, labels, [default])
    if axis is None:
        assert isinstance(where, int)
        return Signature((labels,), outputs, (RuntimeAxes(where),), whole=labels)
    if len(axis) != 1:
        raise NotProvenError
    return Signature((labels,), outputs, (Axis(where, axis),), whole=axis, kernel="scan", works_on=axis)


def _copy_along(node: Node, opset: int) -> list[Signature]:
    signature = _along(node, "axis", 0)._replace(kernel="copy")
    if node.op_type == "Concat":
        return [signature._replace(inputs=signature.inputs * len(node.inputs))]
    return [signature]


def _compress(node: Node, opset: int) -> list[Signature]:
    return _copy_along(node, opset) if "axis" in node.attributes.values else []


def _normalise(node: Node, opset: int) -> list[Signature]:
    """The result does not depend on the order along the axis, so its factors may be shuffled if they stay together."""
    signature = _along(node, "axis", -1)._replace(kernel="softmax")
    labels, axis = labels_of(node), signature.works_on
    return [signature._replace(whole="", grouping=f"({labels.replace(axis, f'({axis})')})")]


def _softmax(node: Node, opset: int) -> list[Signature]:
    has_ties = node.op_type == "Hardmax"
    if opset >= 13:
        return [_along(node, "axis", -1)._replace(kernel="softmax")] if has_ties else _normalise(node, opset)
    labels = labels_of(node)
    start = labels.index(pick(labels, [node.attributes.get("axis", 1)]))
    outer, inner = labels[:start], labels[start:]
    grouping = f"[({outer}){inner}]" if has_ties else f"[({outer})({inner})]"
    return [Signature((labels,), (labels,), (FirstOf("axis", inner),), inner if has_ties else "", grouping)]


def _reverse_sequence(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    defaults = {"batch_axis": 1, "time_axis": 0}
    parameters = tuple(Axis(name, pick(labels, [node.attributes.get(name, axis)])) for name, axis in defaults.items())
    return [Signature((labels,), (labels,), parameters, whole="ab", grouping=f"[(ab)({labels[2:]})]")]


def _fourier(node: Node, opset: int) -> list[Signature]:
    signature = _along(node, 2, -2) if opset >= 20 else _along(node, "axis", 1)
    labels = labels_of(node)
    if signature.works_on == "a":
        return []
    return [signature._replace(whole=labels, grouping=f"[a({labels[1:-1]}){labels[-1]}]")]


def _tensor_scatter(node: Node, opset: int) -> list[Signature]:
    signature = _along(node, "axis", -2)
    labels = labels_of(node)
    return [signature._replace(inputs=(labels, labels), whole=labels, grouping=f"[a({labels[1:]})]")]


def _on_matrices(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    matrix = pick(labels, [-2, -1])
    batch = without(labels, matrix)
    return [Signature((labels,), (batch if node.op_type == "Det" else labels,), (), matrix, f"[({batch}){matrix}]")]


_SOFTMAX = Rule("along an axis", "abcd -> abcd", "`axis`; before opset 13 no axis crosses it", _softmax)

RULES = {
    "Concat": Rule("along an axis", "abcd, abcd -> abcd", "`axis`", _copy_along),
    "Split": Rule("along an axis", "abcd -> abcd, abcd", "`axis`", _copy_along),
    "Compress": Rule("along an axis", "abcd -> abcd", "`axis`, if there is one", _compress),
    "TopK": along_axis(default=-1),
    "CumSum": along_axis(1)._replace(follows="`axis`, also at run time"),
    "CumProd": along_axis(1)._replace(follows="`axis`, also at run time"),
    "LogCumSumExp": along_axis(),
    "layoutopt.ops.SegmentMax": along_axis(),
    "layoutopt.ops.BatchReindex": along_axis(),
    **dict.fromkeys(["Softmax", "LogSoftmax", "Hardmax"], _SOFTMAX),
    "LpNormalization": Rule("along an axis", "abcd -> abcd", "`axis`", _normalise),
    "ReverseSequence": Rule(
        "along an axis", "tbcd -> tbcd", "`time_axis`, `batch_axis`; both stay in front", _reverse_sequence
    ),
    "DFT": Rule("along an axis", "nabz -> nabz", "`axis`; the first and the last axis stay", _fourier),
    "TensorScatter": Rule("along an axis", "nabc, nabc -> nabc", "`axis`; the first axis stays", _tensor_scatter),
    "Trilu": Rule("on matrices", "abij -> abij", "only batch axes move", _on_matrices),
    "Det": Rule("on matrices", "abij -> ab", "only batch axes move", _on_matrices),
}
