"""The table of rules, and the question that the rest of layoutopt asks of it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TypeAlias

from layoutopt.errors import UsageError
from layoutopt.graph.model import Node
from layoutopt.rules import along_axis, contractions, elementwise, indexing, microsoft, per_axis, reductions, reshapes
from layoutopt.rules.schemas import schema_of
from layoutopt.rules.signature import ANY_LAYOUT, NotProvenError, Rule, Signature

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""The rules were written against the operators as this opset defines them."""

Rules: TypeAlias = Mapping[str, Rule]
RULES: dict[str, Rule] = {
    name: rule
    for family in (elementwise, reductions, along_axis, per_axis, indexing, reshapes, contractions, microsoft)
    for name, rule in family.RULES.items()
}

_PASSABLE = (
    *("QuantizeLinear", "DequantizeLinear", "Concat", "Split", "Slice", "Pad", "Tile"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"),
)


def full_name(node: Node) -> str:
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def is_pointwise(node: Node) -> bool:
    """Of a standard operator, or one of onnxruntime's that takes any rank."""
    if node.domain:
        return node.domain == microsoft.DOMAIN and node.op_type in ("Gelu", "QuickGelu")
    return node.op_type in RULES and RULES[node.op_type].family == "pointwise"


def register_rule(domain: str, op_type: str, rule: Rule) -> None:
    """Let layouts pass through a custom operator. `rule` comes from `pointwise`, `along_axis` or `reduction`.

    The operator's tensors keep their rank. A later call for the same operator replaces the earlier one.
    """
    if domain in ("", "ai.onnx"):
        raise UsageError("register_rule is for operators of a custom domain; standard ones have their rules")
    if not isinstance(rule, Rule):
        raise UsageError("a rule is made by layoutopt.pointwise(), layoutopt.along_axis() or layoutopt.reduction()")
    RULES[f"{domain}.{op_type}"] = keeping_rank(rule)


def keeping_rank(rule: Rule) -> Rule:
    def describe(node: Node, opset: int) -> list[Signature]:
        return [way._replace(whole="".join(filter(None, way.inputs))) for way in rule.describe(node, opset)]

    return rule._replace(describe=describe)


@cache
def is_understood(op_type: str, opset: int) -> bool:
    """Whether a standard operator still means, at this opset, what it did when its rule was written."""
    schema = schema_of(op_type, opset)
    return opset >= OLDEST_OPSET and schema is not None and schema.since_version <= NEWEST_OPSET


def signatures(node: Node, opset: int, rules: Rules) -> Sequence[Signature]:
    """Each way to run the node, its own first. Empty if its operands must stay as the original gave them."""
    rule = rules.get(full_name(node))
    if rule is None or not (node.domain or is_understood(node.op_type, opset)):
        return ()
    try:
        ways = rule.describe(node, opset)
    except NotProvenError:
        return ()
    return () if ways and ANY_LAYOUT not in ways[0].inputs and is_followed(node) else ways


def is_followed(node: Node) -> bool:
    """What is computed from sizes and small constants is followed element by element, in its own order."""
    return any(value and value.contents is not None for value in node.outputs)


def is_passable(node: Node) -> bool:
    """Whether a runtime that adds Transposes of its own moves one from the node's inputs to its outputs."""
    return node.is_a(*_PASSABLE) or (is_pointwise(node) and not node.domain)
