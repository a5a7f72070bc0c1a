"""Finds the sizes that depend on data, which no flag can fix, and the nodes at which they start to."""

from layoutopt.algebra.sizes import Symbol, product, symbols_of
from layoutopt.graph.model import Graph, Node, Value, reads

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial")
_FIRST, _OTHERS, _ALL = slice(1), slice(1, None), slice(None)
_SIZING_OPERANDS = {
    **dict.fromkeys(["NonZero", "Unique", "ConstantOfShape", "ImageDecoder", "StringNormalizer", "If"], _FIRST),
    **dict.fromkeys(["StringSplit", "BlackmanWindow", "HammingWindow", "HannWindow"], _FIRST),
    **dict.fromkeys(["Range", "NonMaxSuppression", "Loop"], _ALL),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Slice", "Split", "Squeeze", "Unsqueeze", "TopK"], _OTHERS),
    **dict.fromkeys(["Compress", "Resize", "Upsample", "CenterCropPad", "Col2Im", "AffineGrid", "DFT"], _OTHERS),
    **dict.fromkeys(["Pad", "OneHot", "STFT", "SplitToSequence"], slice(1, 2)),
}
"""Those whose values decide the sizes of the result."""


def draws(node: Node) -> bool:
    """Whether it makes random numbers, be it in a subgraph."""
    return node.is_a(*_RANDOM) or any(draws(inner) for _, body in node.bodies for inner in body.nodes)


def data_in(graph: Graph) -> set[Value]:
    """The main graph's values that neither constants nor sizes settle."""
    main = graph.main
    data = {value for value, _ in main.inputs if value not in main.initializers}
    for node in main.nodes:
        if draws(node) or (not node.is_a("Shape", "Size") and not data.isdisjoint(reads(node))):
            data.update(filter(None, node.outputs))
    return data


def sized_by_data(graph: Graph) -> dict[Value, Node]:
    """Those values, and what is computed from their sizes. Each with the nearest node that takes a size from data."""
    data, found = data_in(graph), dict[Value, Node]()
    plain = {symbol for value, _ in graph.main.inputs for symbol in _symbols(value)}
    for node in graph.main.nodes:
        is_a_start = not node.domain and not data.isdisjoint(_sizing_operands(node))
        start = node if is_a_start else next((found[value] for value in reads(node) if value in found), None)
        for value in filter(None, node.outputs):
            is_open = value.shape is None or not plain.issuperset(_symbols(value))
            if start and (is_open or (value not in data and value.numbers is None and not is_a_start)):
                found[value] = start
            else:
                plain.update(_symbols(value))
    return found


def behind_data_sizes(graph: Graph) -> dict[Node, Node]:
    """The nodes that read or make such a value, each with its start."""
    sized = sized_by_data(graph)
    starts = {
        node: next((sized[value] for value in (*node.outputs, *reads(node)) if value and value in sized), None)
        for node in (graph.main.nodes if sized else ())
    }
    return {node: start for node, start in starts.items() if start}


def _sizing_operands(node: Node) -> list[Value | None]:
    operands = node.inputs[_SIZING_OPERANDS.get(node.op_type, slice(0))]
    return [*operands, *reads(node)] if node.is_a("If", "Loop") else operands


def _symbols(value: Value) -> tuple[Symbol, ...]:
    return symbols_of(product(size for size in value.shape or () if size != 0))
