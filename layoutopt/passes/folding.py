"""Computes ahead of time what depends on constants alone: what a Transpose reads or, with `tidy`, everything.

A resized position embedding or an attention mask is then a constant, and a constant takes any layout for free.
What only repeats itself is stored once, and spread out when the model is loaded or run.
"""

import numpy as np

from layoutopt.algebra.sizes import fixed
from layoutopt.engine.constants import evaluate
from layoutopt.files import Weight
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.builder import Builder
from layoutopt.graph.dtypes import FLOATS, INDICES, sample_bytes
from layoutopt.graph.model import Array, Graph, Node, Value
from layoutopt.graph.tidying import drop_unread
from layoutopt.passes.runner import Work
from layoutopt.shapes.contents import MAX_ELEMENTS

MAX_BYTES = 4 << 20
"""No larger tensor is read or made, so the file grows by little, and weights keep streaming."""
_NOT_TO_FOLD = ("Random", "Bernoulli", "Multinomial", "Dropout", "Dequantize", "Quantize")
_MOST_REPEATED_BYTES = 4096
_FIRST_OPSET_WITH_EXPAND = 8


def fold_transposed_constants(work: Work) -> bool:
    computed = _computed(work.graph)
    operands = [node.input(0) for node in work.index.nodes(["Transpose"])]
    return _fold(work, [v for v in operands if v and v in computed and not computed[v].is_a("Transpose")], computed)


def fold_all_constants(work: Work) -> bool:
    if not work.options.target.folds_constants:
        return False
    computed = _computed(work.graph)
    readers = work.index.readers
    last = [value for value in computed if not all(any(v in computed for v in r.outputs) for r in readers[value])]
    views = {value for value in last if computed[value].is_a("Transpose") and computed[value].operand().weight}
    return _fold(work, [value for value in last if value not in work.index.exported and value not in views], computed)


def _computed(graph: Graph) -> dict[Value, Node]:
    """What depends on constants alone, each with its maker."""
    computed: dict[Value, Node] = {}
    for node in graph.main.nodes:
        if all(value is None or value in computed or _is_leaf(value) for value in node.inputs) and _is_foldable(node):
            computed[node.result] = node
    return computed


def _fold(work: Work, values: list[Value], makers: dict[Value, Node]) -> bool:
    graph, builder = work.graph, Builder(work.graph.main, work.graph.opset)
    spreadable = {value for value in values if _may_be_spread(value, work)}
    wanted = [
        value
        for value in dict.fromkeys(values)
        if value.dtype in FLOATS | INDICES and not (value in spreadable and _only_spreads(makers[value]))
    ]
    arrays = evaluate(graph.main.nodes, wanted, graph) if wanted and work.options.target.optimise else []
    for value, array in zip(wanted, arrays, strict=False):
        unit = _repeated_unit(array) if value in spreadable else array
        if array.nbytes - unit.nbytes > _MOST_REPEATED_BYTES:
            _spread(makers[value], unit, array.shape, builder)
        else:
            makers[value].outputs = [None]
            value.producer, value.weight = None, Weight.of(array)
            graph.main.initializers[value] = value.weight
    if arrays:
        drop_unread(graph)
    return bool(arrays)


def _may_be_spread(value: Value, work: Work) -> bool:
    """Not a weight, which runtimes pack ahead and rewrites take apart only if it is stored."""
    readers = work.index.readers[value]
    is_weight = any(node.is_a("Conv", "ConvTranspose", "Gemm", "MatMul") and node.input(1) is value for node in readers)
    is_allowed = work.options.target.forbidden.isdisjoint(("ConstantOfShape", "Expand", "Tile"))
    return is_allowed and not is_weight and work.graph.opset >= _FIRST_OPSET_WITH_EXPAND


def _only_spreads(node: Node) -> bool:
    return (
        node.is_a("ConstantOfShape", "Expand", "Tile")
        and all(value and value.is_constant for value in node.inputs)
        and sample_bytes(node.result) - sample_bytes(node.operand()) > _MOST_REPEATED_BYTES
    )


def _repeated_unit(array: Array) -> Array:
    """The smallest corner that tiles the array, bit for bit."""
    bits = array.view(f"u{array.itemsize}")
    for axis, size in enumerate(array.shape):
        lines = np.moveaxis(bits, axis, 0)
        periods = (n for n in range(1, size // 2 + 1) if size % n == 0 and np.array_equal(lines[n:], lines[:-n]))
        bits = bits.take(range(next(periods, size)), axis)
    return bits.view(array.dtype)


def _spread(node: Node, unit: Array, shape: tuple[int, ...], builder: Builder) -> None:
    repeats = [size // period for size, period in zip(shape, unit.shape, strict=True)]
    is_broadcast = all(1 in pair for pair in zip(repeats, unit.shape, strict=True))
    node.op_type, node.attributes = "Expand" if is_broadcast else "Tile", NO_ATTRIBUTES
    node.inputs = [builder.constant(unit, "repeated"), builder.integers(shape if is_broadcast else repeats, "shape")]


def _is_small(value: Value) -> bool:
    return value.shape is not None and fixed(value.shape) is not None and sample_bytes(value) <= MAX_BYTES


def _is_leaf(value: Value) -> bool:
    return value.is_constant and _is_small(value)


def _widens_a_weight(node: Node) -> bool:
    """A weight that is stored in few bits is to stay so."""
    weight = node.operand().weight if node.is_a("Cast", "CastLike") and node.input(0) and any(node.outputs) else None
    return bool(weight and weight.size > MAX_ELEMENTS and sample_bytes(node.result) > weight.nbytes)


def _is_foldable(node: Node) -> bool:
    if node.domain or node.bodies or node.op_type.startswith(_NOT_TO_FOLD) or not node.inputs:
        return False
    return not _widens_a_weight(node) and (
        len(node.outputs) == 1
        and node.outputs[0] is not None
        and not node.result.is_constant
        and _is_small(node.result)
    )
