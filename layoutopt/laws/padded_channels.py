"""Adds channels that no result depends on, as an NPU copies a grouped Conv's data unless that fills whole tiles."""

import numpy as np

from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.graph.tidying import sorted_to_run

_KEEPING_FINITE = (
    *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Tanh", "Add", "Sub", "Mul"),
    *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
)
_MOST_VALUES = 32


@law(
    Form("padded_channels", "more channels between two Convs, with zeros for their weights", default=False),
    Op("Conv GlobalAveragePool", "x", ...),
    "x[1,2,4,4] A[6,2,1,1] B[6] K[6,2,3,3] S[6,6,1,1] C[3,6,1,1]: a = Conv(x, A, B)  r = Relu(a)"
    "  k = Conv<group=3>(r, K, B)  g = GlobalAveragePool(k)  s = Conv(g, S)  t = Sigmoid(s)  m = Mul(k, t)"
    "  y = Conv(m, C)",
    over=(16, 32),
)
def padded_channels(m: Match, op: Sketch, multiple: int) -> Replacement:
    """All tensors that share these channels must come from Convs of one group, and end in such."""
    size, values, nodes = length(m.x, 1), [m.x], dict[Node, None]()
    more = -size % multiple
    require(more, m.x.dtype in NPU_FLOATS, not _is_dense(m.root))
    for value in values:
        require(len(values) <= _MOST_VALUES, value not in m.index.exported, length(value, 1) == size)
        require(rank(value) == rank(m.x) > 2, is_finite(value))
        for node in (proven(value.producer), *m.index.readers[value]):
            nodes[node] = None
            values += [each for each in dict.fromkeys(_sharing(node)) if each not in values]
    wide: dict[Value | None, Value] = {}
    for node in sorted_to_run(list(nodes)):
        inputs, changes = [wide.get(value, value) for value in node.inputs], {}
        if node.is_a("Conv"):
            rows, columns = more * (node.result in values), more * (node.operand() in values)
            if not _is_dense(node):
                groups, rest = divmod(size + more, length(node.operand(1), 1))
                require(not rest)
                columns, changes = 0, {"group": groups}
            inputs[1:] = [each and _grown(each, (rows, columns), op) for each in inputs[1:]]
        wide[node.result] = op.like(node, *inputs, **changes)
    return {node.result: wide[node.result] for node in nodes if node.result not in values}


def _is_dense(node: Node) -> bool:
    return node.is_a("Conv") and node.attributes.get("group", 1) == 1


def _sharing(node: Node) -> list[Value]:
    """The tensors whose channels are the same to this node."""
    require(len(node.outputs) == 1)
    if node.is_a("Conv"):
        require(all(value.is_constant for value in node.inputs[1:] if value))
        return [] if _is_dense(node) else [node.operand(), node.result]
    require(node.is_a(*_KEEPING_FINITE))
    return [value for value in (*node.inputs, node.result) if value and scalar_of(value) is None]


def _grown(weight: Value, more: tuple[int, int], op: Sketch) -> Value:
    pads = [(0, each) for each in (*more, *[0] * rank(weight))][: rank(weight)]
    shape = [size + after for size, (_, after) in zip(fixed_shape(weight), pads, strict=True)]
    return op.derived(weight, lambda old: np.pad(old, pads), shape) if np.any(pads) else weight
