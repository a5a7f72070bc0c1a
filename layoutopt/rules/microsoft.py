"""onnxruntime's own operators, in `com.microsoft`."""

from layoutopt.graph.model import Node
from layoutopt.rules.along_axis import along_axis
from layoutopt.rules.elementwise import QUANTISE, pointwise
from layoutopt.rules.signature import Axis, Rule, Signature, is_given, labels_of, pick

DOMAIN = "com.microsoft"


def _with_bias(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    if not is_given(node, 1):
        return list(pointwise(0).describe(node, opset))
    return [Signature((labels, labels[-1]), (labels,), grouping=f"[({labels[:-1]})({labels[-1]})]")] if labels else []


def _on_the_last_axis(node: Node, opset: int) -> list[Signature]:
    """Its weights are packed, so they keep their order."""
    rest = labels_of(node)[:-1]
    return [Signature((rest + "k",), (rest + "n",), whole="kn", grouping=f"[({rest})kn]")] if rest else []


def _softmax(node: Node, opset: int) -> list[Signature]:
    ways = along_axis(default=-1).describe(node, opset) if node.attributes.get("opset", 0) >= 13 else []
    return [way._replace(kernel="softmax") for way in ways]


def _concat(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node, 2)
    axis = pick(labels, [node.attributes.get("axis", 0)])
    inputs = tuple(labels if slot % 3 == 2 else None for slot in range(len(node.inputs)))
    return [Signature(inputs, (labels,), (Axis("axis", axis),), whole=axis, kernel="copy", works_on=axis)]


_WITH_BIAS = Rule("pointwise", "abcd, d -> abcd", "with a bias, the last axis stays last", _with_bias)
_RULES = {
    **dict.fromkeys(["Gelu", "QuickGelu"], pointwise()),
    **dict.fromkeys(["BiasGelu", "FastGelu"], _WITH_BIAS),
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear"], QUANTISE),
    **dict.fromkeys(["QLinearAdd", "QLinearMul"], pointwise(0, 3)),
    **dict.fromkeys(["QLinearLeakyRelu", "QLinearSigmoid"], pointwise(0)),
    "QLinearWhere": pointwise(0, 1, 4),
    "QLinearConcat": Rule("along an axis", "abcd, abcd -> abcd", "`axis`", _concat),
    "QLinearSoftmax": Rule("along an axis", "abcd -> abcd", "`axis`, from its `opset` 13", _softmax),
    "MatMulNBits": Rule("contract", "abk -> abn", "the last axis stays", _on_the_last_axis),
}
RULES = {f"{DOMAIN}.{name}": rule for name, rule in _RULES.items()}
