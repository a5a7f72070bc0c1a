"""A model of the traffic that Rockchip's compiler estimates: the bytes that its layers read and write.

A Conv or a product takes in a bias, an activation and one sum, so those move only what else they read.
"""

import math
from collections.abc import Iterable, Mapping

from layoutopt.algebra.sizes import sample
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.rules.registry import is_pointwise

WEIGHTS = {"layer.bytes": 1.0, "high_rank.bytes": 3.0, "on_cpu.bytes": 20.0, "products": 0.02}
_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_ELEMENT_BYTES, _CHANNELS, _LONGEST_FORMULA = 2, 8, 5


def cycles(nodes: Iterable[Node], overrides: Mapping[str, float], results: Iterable[Value] = ()) -> float:
    weights = {**WEIGHTS, **overrides}
    return sum(
        (weights[_kind(node)] * _traffic(node) + weights["products"] * _products(node)) * node.scope.runs
        for node in nodes
        if any(node.outputs[:1])
    )


def _products(node: Node) -> int:
    """Traffic is all that is priced of a layer's work, so this keeps it from being bought with a denser Conv."""
    if not node.is_a("Conv"):
        return 0
    return math.prod(map(sample, (*(node.result.shape or ()), *(node.operand(1).shape or ())[1:])))


def _kind(node: Node) -> str:
    get = node.attributes.get
    if node.is_a("AveragePool") and any(get("pads", ())) and not get("count_include_pad"):
        return "on_cpu.bytes"
    if node.is_a("MatMul") and node.operand(1).varies and _heads(node.operand(1)) < _heads(node.result):
        return "on_cpu.bytes"  # it copies the operand for each head there
    return "high_rank.bytes" if any(v and len(v.shape or ()) > 4 for v in node.inputs) else "layer.bytes"


def _heads(value: Value) -> int:
    return math.prod(map(sample, (value.shape or ())[:-2]))


def _traffic(node: Node) -> int:
    if not node.result.varies or node.is_a("Identity", "Transpose", *RESHAPES):
        return 0
    if is_pointwise(node) and (host := _host(node, _LONGEST_FORMULA)):
        return sum(_bytes(value) for value in node.inputs if value and value.varies and _made_by(value) is not host)
    return sum(_bytes(value) for value in (*node.inputs, *node.outputs) if value)


def _host(node: Node, steps: int) -> Node | None:
    """The layer that takes in a pointwise node. No layer takes in a product with anything but its own result."""
    makers = [_made_by(value, steps - 1) for value in node.inputs if value and value.varies]
    layers = [maker for maker in makers if maker and maker.is_a(*_LAYERS)]
    return layers[0] if layers and (node.is_a("Add") or len(set(makers)) == 1) else None


def _made_by(value: Value, steps: int = _LONGEST_FORMULA) -> Node | None:
    node = value.producer
    while node and node.is_a("Identity"):
        node = node.operand().producer
    is_open = node and steps > 0 and is_pointwise(node) and not node.is_a("Relu", "Clip") and not _is_a_sum(node)
    return (_host(node, steps) if node and is_open else None) or node


def _is_a_sum(node: Node) -> bool:
    return node.is_a("Add") and all(value and value.varies for value in node.inputs)


def _bytes(value: Value) -> int:
    sizes = [sample(size) for size in value.shape or ()]
    if len(sizes) == 4 and value.varies:
        sizes[1] += -sizes[1] % _CHANNELS
    return _ELEMENT_BYTES * math.prod(sizes)
