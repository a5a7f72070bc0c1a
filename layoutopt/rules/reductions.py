"""Operators that sum up some axes: reductions, and the normalisations built on them."""

from layoutopt.graph.model import Node
from layoutopt.rules.signature import (
    Axes,
    Axis,
    FirstOf,
    Rule,
    RuntimeAxes,
    Signature,
    Where,
    axes_at,
    labels_of,
    pick,
    shape_of,
    without,
)


def reduction(axes: Where = "axes", *, keepdims: int = 1) -> Rule:
    """Combines the elements along some axes, in any order. No axes means all of them.

    `axes` is the name of the attribute, or the index of the input, that lists them. `keepdims` is what holds when the
    node has no attribute of that name.
    """
    return Rule("reduce", "abcd -> ac", "`axes`", lambda node, opset: _reduce(node, axes, keepdims))


def _reduce(node: Node, where: Where, keepdims: int) -> list[Signature]:
    labels = labels_of(node)
    keep = node.attributes.get("keepdims", keepdims)
    named = axes_at(node, where, labels, default=[])
    if named is None:
        assert isinstance(where, int)
        return [Signature((labels,), (labels,), (RuntimeAxes(where),), whole=labels)] if keep else []
    reduced = named or ("" if node.attributes.get("noop_with_empty_axes") else labels)
    result = labels if keep else without(labels, reduced)
    parameters = (Axes(where, named),) if named else ()
    return [Signature((labels,), (result,), parameters, collapsed=reduced, kernel="reduce", works_on=reduced)]


def _standard_reduce(node: Node, opset: int) -> list[Signature]:
    ways = _reduce(node, 1 if opset >= (13 if node.op_type == "ReduceSum" else 18) else "axes", keepdims=1)
    if not ((producer := node.operand().producer) and producer.is_a("Pow")):
        return ways
    # Before opset 17, onnxruntime pushes Transposes through a spelled-out LayerNorm itself, and fuses only afterwards.
    return [_kept_together(way._replace(kernel="variance") if opset >= 17 and way.kernel else way) for way in ways]


def _kept_together(way: Signature) -> Signature:
    """MNN fuses a spelled-out LayerNorm as if its axes were neighbours."""
    labels, axes = way.inputs[0] or "", "".join(sorted(way.works_on))
    return way._replace(grouping=f"({labels.replace(axes, f'({axes})')})") if axes else way


def _arg_reduce(*, keepdims: int) -> Rule:
    def describe(node: Node, opset: int) -> list[Signature]:
        if node.attributes.get("flatten"):
            return []
        labels = labels_of(node)
        axis = pick(labels, [node.attributes.get("axis", 0)])
        result = labels if node.attributes.get("keepdims", keepdims) else without(labels, axis)
        # The axis stays whole, so positions along it, and with them the rule for ties, stay as they are.
        signature = Signature((labels,), (result,), (Axis("axis", axis),), whole=axis, collapsed=axis)
        return [signature._replace(kernel="reduce", works_on=axis)]

    return Rule("reduce", "abcd -> a1cd", "`axis`", describe)


def _mean_variance(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    axes = pick(labels, node.attributes.get("axes", [0, 2, 3])) or labels
    return [Signature((labels,), (labels,), (Axes("axes", axes),), works_on=axes)]


def _layer_norm(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    start = labels.index(pick(labels, [node.attributes.get("axis", -1)]))
    outer, inner = labels[:start], labels[start:]
    factors = [index for index in (1, 2) if node.input(index)]
    scale = inner if all(len(shape_of(node, index)) <= len(inner) for index in factors) else labels
    signature = Signature((labels, scale, scale), (labels,) * 3, (FirstOf("axis", inner),), works_on=inner)
    return [signature._replace(grouping=f"[({outer})({inner})]")]


def _per_channel(*, collapses: bool) -> Rule:
    def describe(node: Node, opset: int) -> list[Signature]:
        labels = labels_of(node)
        space = labels[2:]
        if not space or not node.attributes.get("spatial", 1):
            return []
        signature = Signature((labels,), (labels,), whole=labels, grouping=f"[ab({space})]")
        return [signature._replace(collapsed=space if collapses else "")]

    return Rule("per channel", "nchw -> nc11" if collapses else "nchw -> nchw", "only spatial axes move", describe)


def _loss(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    places = without(labels, "b")
    loss = places if node.attributes.get("reduction") == "none" else None
    return [Signature((labels, places), (loss, labels), whole=labels, grouping=f"[ab({labels[2:]})]")]


_REDUCERS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
_LAYER_NORM = Rule(
    "normalise",
    "abcd, cd -> abcd",
    "axes move within and outside the normalised ones; across them as ReduceMean, where the target allows",
    _layer_norm,
)

RULES = {
    **{
        f"Reduce{name}": Rule("reduce", "abcd -> ac", "`axes`, also at run time", _standard_reduce)
        for name in _REDUCERS
    },
    "layoutopt.ops.ReduceAny": reduction(),
    "layoutopt.ops.ReduceAll": reduction(),
    "ArgMax": _arg_reduce(keepdims=1),
    "ArgMin": _arg_reduce(keepdims=1),
    "layoutopt.ops.ArgMax": _arg_reduce(keepdims=0)._replace(follows="`axis`; not with `flatten`"),
    "MeanVarianceNormalization": Rule("normalise", "abcd -> abcd", "`axes`", _mean_variance),
    "LayerNormalization": _LAYER_NORM,
    "RMSNormalization": _LAYER_NORM,
    **dict.fromkeys(["GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"], _per_channel(collapses=True)),
    **dict.fromkeys(
        ["BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN"], _per_channel(collapses=False)
    ),
    **dict.fromkeys(
        ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"],
        Rule("per channel", "nchw, nhw -> nhw", "only spatial axes move", _loss),
    ),
}
