"""An operator's rule says which axes correspond, and so it gives shapes too, even where ONNX has no schema."""

from functools import reduce

from layoutopt.algebra.sizes import Expressions, Size
from layoutopt.graph.model import Node
from layoutopt.rules.registry import Rules, signatures
from layoutopt.rules.signature import ANY_LAYOUT, Axis, PerAxis, RuntimeAxes, Signature
from layoutopt.shapes.standard import Partial


def shapes_by_rule(node: Node, opset: int, rules: Rules, expressions: Expressions) -> list[Partial | None]:
    way = next(iter(signatures(node, opset, rules)), None)
    if way is None or way.shapes:
        return []
    sizes: dict[str, list[Size]] = {}
    for labels, value in zip(way.inputs, node.inputs, strict=False):
        if labels and labels != ANY_LAYOUT and value and value.shape:
            for label, size in zip(reversed(labels), reversed(value.shape), strict=False):
                sizes.setdefault(label, []).append(size)
    known: dict[str, Size] = {label: reduce(expressions.broadcast, found) for label, found in sizes.items()}
    known = {label: size for label, size in known.items() if label not in _resized(way)} | dict.fromkeys(
        way.collapsed, 1
    )
    return [None if labels is None else tuple(map(known.get, labels)) for labels in way.outputs]


def _resized(way: Signature) -> str:
    """The axes that may have another size in the output."""
    if any(isinstance(parameter, RuntimeAxes | PerAxis) for parameter in way.parameters):
        return way.whole
    return way.works_on + "".join(parameter.label for parameter in way.parameters if isinstance(parameter, Axis))
