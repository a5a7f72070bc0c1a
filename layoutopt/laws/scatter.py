"""An assignment to a slice is exported as a ScatterND, which an NPU runs element by element."""

import numpy as np

from layoutopt.engine import Array, Constant, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, length, rank, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.activations import is_activation
from layoutopt.laws.columns import picks
from layoutopt.laws.places import own_places


@law(
    Form("scatter_as_select", "a ScatterND to constant, evenly spaced places as a Where or a Concat", default=False),
    Op("ScatterND", "x", Constant("at"), "new"),
    "x[2,6] u[2,3]: y = ScatterND(x, [[[0,1],[0,3],[0,5]],[[1,1],[1,3],[1,5]]], u)",
    "x[5,3] u[2,3]: y = ScatterND(x, [[1],[2]], u)",
    "x[6,3] u[3]: s = Slice(x, [1], [6], [0], [2])  a = Add(s, u)  y = ScatterND(x, [[1],[3],[5]], a)",
)
def scatter_as_select(m: Match, op: Sketch) -> Value:
    shape, at = fixed_shape(m.x), m.at.array()
    written = own_places(m.x)[tuple(np.moveaxis(at, -1, 0))].ravel() - 1
    lines = [np.unique(line) for line in np.unravel_index(written, shape)]
    require(np.array_equal(written, own_places(m.x)[np.ix_(*lines)].ravel() - 1), m.x.dtype in NPU_FLOATS)
    cut = [axis for axis, line in enumerate(lines) if len(line) < shape[axis]]
    return _assigned(m.x, op.reshape(m.new, [len(line) for line in lines]), {axis: lines[axis] for axis in cut}, op)


def _assigned(x: Value, new: Value, lines: dict[int, Array], op: Sketch) -> Value:
    """`x` with `new` at the crossings of these lines."""
    if not lines:
        return new
    axis, size = min(lines), length(x, min(lines))
    start, last, (step,) = int(lines[axis][0]), int(lines[axis][-1]), set(np.diff(lines[axis]).tolist()) or {1}
    others = {other: line for other, line in lines.items() if other != axis}
    new = _assigned(op.sliced(x, axis, start, last + 1, step), new, others, op) if others else new
    if step == 1:
        before, after = (
            [op.sliced(x, axis, *span)] if span[0] < span[1] else [] for span in ((0, start), (last + 1, size))
        )
        return op.joined([*before, new, *after], axis)
    nearest = np.clip((np.arange(size) - start) // step, 0, len(lines[axis]) - 1)
    is_new = np.isin(np.arange(size), lines[axis]).reshape(-1, *[1] * (rank(x) - 1 - axis))
    return op.Where(is_new, _on_all_of(x, new, axis, lines[axis], op) or op.Gather(new, nearest, axis=axis), x)


def _on_all_of(x: Value, new: Value, axis: int, line: Array, op: Sketch) -> Value | None:
    """If a pointwise operator makes `new` from that line of `x` itself, the same operator on all of `x`."""
    node = new.producer
    for operand in filter(None, node.inputs if node and is_activation(node) else ()):
        picker = operand.producer
        if node and picker and picker.is_a("Slice") and picker.operand() is x and operand.shape == new.shape:
            along, (taken,) = picks(picker)
            others = [(1,) * rank(x) + fixed_shape(v) for v in node.inputs if v and v is not operand]
            if along == axis and np.array_equal(taken, line) and all(sizes[axis - rank(x)] == 1 for sizes in others):
                return op.repeat([node], {operand: x})[new]
    return None
