"""A small model of an NPU's cycles: what each node does, counted in a few measures, times a profile's weights."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from layoutopt.algebra.sizes import sample
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import SPATIAL_OPERATORS, standard_operator
from layoutopt.graph.model import RESHAPES, Node, Value
from layoutopt.laws.fusion import is_in_a_group_norm, takes_in_gelu
from layoutopt.laws.tiles import CHANNELS, tiles_in
from layoutopt.rules.registry import is_pointwise
from layoutopt.shapes.contents import slices

Sizes: TypeAlias = tuple[int, ...]
KINDS = (
    *("conv", "linear", "product", "pool", "padded_pool", "resize", "blocks", "instance_norm"),
    *("activation", "gelu", "arithmetic", "broadcast", "norm", "odd_norm", "softmax", "off_axis", "reduce", "slow"),
    *("reshape", "recut", "move_rows", "transpose", "high_rank", "copy", "copy_within_rows", "strided", "gather"),
)
MEASURES = ("calls", "tiles", "vectors", "elements", "products", "weights")
_OF_CONVS = ("lines", "line_products", "wide", "wide_and_thin", "reach", "strided", "thin")
WEIGHTS = [f"{kind}.{measure}" for kind in KINDS for measure in MEASURES] + [f"conv.{name}" for name in _OF_CONVS]
_VECTOR, _WIDE_KERNEL = 64, 8
_BY_OPERATOR = {
    **dict.fromkeys(["GlobalMaxPool", "ReduceMin", "ReduceL2", "ScatterND"], "slow"),
    **dict.fromkeys(["GlobalAveragePool", "ReduceMean", "ReduceMax", "ReduceSum"], "reduce"),
    **{"MaxPool": "pool", "Resize": "resize", "SpaceToDepth": "blocks", "DepthToSpace": "blocks", "Gather": "gather"},
    **{"BatchNormalization": "activation", "Expand": "broadcast", "Tile": "broadcast"},
}


def cycles(nodes: Iterable[Node], weights: Mapping[str, float]) -> float:
    return sum(weights.get(name, 0) * amount for name, amount in measures(nodes).items())


def measures(nodes: Iterable[Node]) -> Counter[str]:
    total: Counter[str] = Counter()
    for node in nodes:
        if node.input(0) and any(node.outputs[:1]) and node.result.varies and not node.result.container:
            kind, amounts = _work_of(node)
            total.update({f"{kind}.{name}": round(amount * node.scope.runs) for name, amount in amounts.items()})
    return total


def _work_of(node: Node) -> tuple[str, dict[str, float]]:
    is_first = node.is_a(*SPATIAL_OPERATORS)
    node = (node.domain == CHANNELS_LAST and standard_operator(node)) or node
    old, new = (_sizes(value, is_first) for value in (node.operand(), node.result))
    sides = (old, new) if node.operand().varies else (new,)
    amounts: dict[str, float] = {
        "calls": 1,
        "tiles": sum(map(tiles_in, sides)),
        "vectors": sum(math.prod(sizes[:-1]) * math.ceil(sizes[-1] / _VECTOR) for sizes in sides),
        "elements": sum(map(math.prod, sides)) / _VECTOR,
    }
    if node.is_a("Conv", "ConvTranspose") and len(_sizes(node.operand(1))) > 2:
        return "conv", amounts | _conv(node, old, new)
    if node.is_a("MatMul", "Gemm"):
        depth = math.ceil(old[-1] / CHANNELS)
        amounts |= {"products": tiles_in(new) * depth, "weights": tiles_in(_sizes(node.operand(1)))}
        return "product" if node.operand(1).varies else "linear", amounts
    return _kind(node, old, new), amounts


def _sizes(value: Value, is_channels_first: bool = False) -> Sizes:
    sizes = tuple(max(1, sample(size)) for size in value.shape or (1,))
    return (sizes[0], *sizes[2:], *sizes[1:2]) if is_channels_first else sizes


def _conv(node: Node, old: Sizes, new: Sizes) -> dict[str, float]:
    get, (_, depth, *kernel) = node.attributes.get, _sizes(node.operand(1))
    per_tile = math.prod(kernel) * math.ceil(depth / CHANNELS)
    products = per_tile * tiles_in(new if node.is_a("Conv") else old)
    is_line = kernel[-1] > 1 and (len(new) == 3 or new[-3] == 1)
    wide = tiles_in(old) * kernel[-1] * (kernel[-1] > _WIDE_KERNEL or max(get("dilations", [1]), default=1) > 1)
    overlaps = 1 < max(get("strides", [1]), default=1) < max(kernel)
    return {
        "products": products,
        "weights": per_tile * math.ceil(new[-1] / CHANNELS),
        "lines": tiles_in(old) * is_line,
        "line_products": products * is_line,
        "wide": wide,
        "wide_and_thin": wide * (depth < CHANNELS),
        "reach": math.ceil(old[-1] / CHANNELS) * max(0, kernel[-1] - _WIDE_KERNEL) ** 2,
        "strided": tiles_in(old) * overlaps,
        "thin": tiles_in(old) * overlaps * (depth < CHANNELS // 4) * (old[-1] == depth) * kernel[-1],
    }


def _kind(node: Node, old: Sizes, new: Sizes) -> str:
    get, last = node.attributes.get, (-1, len(old) - 1)
    if node.is_a("Transpose", *RESHAPES):
        if any(len(sizes) > 4 and sizes[0] > 1 for sizes in (old, new)):
            return "high_rank"
        if node.is_a("Transpose"):
            return "move_rows" if get("perm", [0])[-1] in last else "transpose"
        return "reshape" if old[-1] == new[-1] else "recut"
    if node.is_a("Slice", "Split", "Concat", "Pad"):
        if node.is_a("Slice") and any(step != 1 for *_, step in slices(node) or ()):
            return "strided"
        return "copy" if old[-1] == new[-1] else "copy_within_rows"
    if node.is_a("Gelu", "Erf"):
        scaling = node.fed_by("Div", "Mul") if node.is_a("Erf") else None
        return "activation" if takes_in_gelu((scaling or node).operand()) else "gelu"
    if node.is_a("LayerNormalization", "RMSNormalization"):
        return "odd_norm" if new[-1] % CHANNELS else "norm"
    if node.is_a("Softmax", "LogSoftmax"):
        return "softmax" if get("axis", -1) in last else "off_axis"
    if node.is_a("InstanceNormalization"):
        return "instance_norm"
    if node.is_a("AveragePool"):
        return "padded_pool" if any(get("pads", ())) and not get("count_include_pad") else "pool"
    if node.op_type in _BY_OPERATOR or not is_pointwise(node):
        return _BY_OPERATOR.get(node.op_type, "arithmetic")
    return _pointwise_kind(node)


def _pointwise_kind(node: Node) -> str:
    """A scalar, a bias and a scale with a shift are taken in by the kernel before."""
    arrays = [value for value in node.inputs if value and math.prod(_sizes(value)) > 1]
    if all(value.shape == node.result.shape for value in arrays):
        return "arithmetic" if arrays[1:] else "activation"
    is_bias = node.is_a("Add") and not all(value.varies for value in arrays)
    return "activation" if is_bias or is_in_a_group_norm(node) else "broadcast"
