"""A one-dimensional Conv with several time steps as channels, which fills an NPU's tiles and shortens the kernel."""

import math

import numpy as np

from layoutopt.engine import Array, Constant, Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, length, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.graph.tidying import sorted_to_run
from layoutopt.laws.activations import is_activation


@law(
    Form("folded_time", "one-dimensional Convs with several time steps as channels", default=False),
    Op("Conv", "x", Constant("w"), ...),
    "x[2,4,64] W[4,4,3] V[4,4,3] B[4]: c = Conv<pads=[2,2], dilations=[2]>(x, W, B)  r = Relu(c)"
    "  d = Conv<pads=[1,1]>(r, V)  y = Add(d, x)",
    "x[1,16,37] W[4,8,20]: y = Conv<pads=[10,10], group=2>(x, W)",
    over=(2, 4, 8, 16),
)
def folded_time(m: Match, op: Sketch, steps: int) -> Replacement:
    """The signal stays folded through the Convs and the pointwise nodes behind the first."""
    require(_is_foldable(m.root), length(m.w, 2) > 1)
    size, region = length(m.x, 2), {m.root: None}
    stays_folded = size % steps == 0 and length(m.root.result, 2) == size and m.setting("group") == 1
    values = [m.x, m.root.result] if stays_folded else []
    for value in values:
        for node in m.index.readers[value]:
            if node not in region and node.scope is m.root.scope and _follows(node, values, size):
                region[node] = None
                values.append(node.result)
    folded = {m.x: _folded(m.x, steps, m.setting("group"), op)}
    for node in sorted_to_run(list(region)):
        if node.is_a("Conv"):
            folded[node.result] = _conv(node, folded[node.operand()], steps, op)
        else:
            folded[node.result] = op.like(node, *(value and folded.get(value, value) for value in node.inputs))
    exits = [node for node in region if not set(m.index.data_readers(node.result)) <= region.keys()]
    return {node.result: _unfolded(folded[node.result], node, steps, op) for node in exits}


def _is_foldable(node: Node) -> bool:
    get = node.attributes.get
    if not (node.is_a("Conv") and len(node.operand().shape or ()) == 3 and node.operand().dtype in NPU_FLOATS):
        return False
    is_plain = get("strides", [1]) == [1] and get("auto_pad", "NOTSET") == "NOTSET" and min(get("pads", [0])) >= 0
    return is_plain and all(value.is_constant for value in node.inputs[1:] if value) and is_finite(node.operand())


def _follows(node: Node, folded: list[Value], size: int) -> bool:
    if len(node.outputs) != 1 or (node.result.shape or ())[2:] != (size,):
        return False
    if node.is_a("Conv"):
        return _is_foldable(node) and node.attributes.get("group", 1) == 1
    data = [value for value in node.inputs if value and (scalar_of(value) is None or rank(value) > 3)]
    return is_activation(node) and all(value in folded and value.shape == node.result.shape for value in data)


def _conv(conv: Node, x: Value, steps: int, op: Sketch) -> Value:
    get, (width, depth, kernel) = conv.attributes.get, fixed_shape(conv.operand(1))
    (dilation,), (before, _), groups = get("dilations", [1]), get("pads", [0, 0]), get("group", 1)
    # For each phase of the result and each tap: the column and the phase that it reads.
    column, phase = np.divmod(np.add.outer(range(steps), dilation * np.arange(kernel)) - before, steps)
    first, taps = int(column.min()), int(np.ptp(column)) + 1
    pads = [0, -first, 0, math.ceil(length(conv.result, 2) / steps) - 1 + first + taps - length(x, 3)]
    require(min(pads) >= 0)

    def folded(weight: Array) -> Array:
        new = np.zeros((groups, steps, width // groups, steps, depth, taps), weight.dtype)
        for (step, tap), at in np.ndenumerate(column):
            new[:, step, :, phase[step, tap], :, at - first] = weight[..., tap].reshape(groups, -1, depth)
        return new

    weight, bias = op.derived(conv.operand(1), folded, (steps * width, steps * depth, 1, taps)), conv.input(2)
    bias = bias and op.taken(bias, 0, np.arange(width).reshape(groups, 1, -1).repeat(steps, 1).ravel())
    return op.like(conv, x, weight, bias, kernel_shape=[1, taps], pads=pads, strides=None, dilations=None)


def _folded(x: Value, steps: int, groups: int, op: Sketch) -> Value:
    batch, channels, size = fixed_shape(x)
    columns = math.ceil(size / steps)
    x = op.transpose(op.padded(x, 2, 0, columns * steps - size), (0, 2, 1))
    x = op.reshape(_swapped(x, batch * columns, steps, groups, op), (1, batch, columns, steps * channels))
    return op.transpose(x, (0, 3, 1, 2))


def _unfolded(y: Value, node: Node, steps: int, op: Sketch) -> Value:
    (batch, width, made), columns = fixed_shape(node.result), length(y, 3)
    y = _swapped(op.transpose(y, (0, 2, 3, 1)), batch * columns, node.attributes.get("group", 1), steps, op)
    return op.sliced(op.transpose(op.reshape(y, (batch, columns * steps, width)), (0, 2, 1)), 2, 0, made)


def _swapped(x: Value, columns: int, outer: int, inner: int, op: Sketch) -> Value:
    """Time steps and groups, where there are groups."""
    if 1 in (outer, inner):
        return x
    rest = math.prod(fixed_shape(x)) // (columns * outer * inner)
    return op.transpose(op.reshape(x, (columns, outer, inner, rest)), (0, 2, 1, 3))
