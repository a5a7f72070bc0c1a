"""A rotary embedding swaps and negates features. An NPU is slow at Slices of the last axis, and fast at products."""

import numpy as np

from layoutopt.engine import Array, Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.laws.places import moves_to, own_places
from layoutopt.rules.signature import NotProvenError


@law(
    Form("signed_permutation", "features that are swapped and negated, as a product", default=False),
    Op("Reshape Flatten Concat", ...),
    "x[2,3,4]: a = Slice(x, [0], [2], [2])  b = Slice(x, [2], [4], [2])  n = Neg(b)  y = Concat<axis=-1>(n, a)",
    "x[3,4]: a = Slice(x, [0], [4], [1], [2])  b = Slice(x, [1], [4], [1], [2])  n = Neg(b)  u = Unsqueeze(n, [2])"
    "  v = Unsqueeze(a, [2])  c = Concat<axis=-1>(u, v)  y = Reshape(c, [3,4])",
    shares=True,
)
def signed_permutation(m: Match, op: Sketch) -> Value:
    shape = fixed_shape(m.root.result)
    require(shape, m.root.result.dtype in NPU_FLOATS, m.root.is_a("Concat") or m.root.fed_by("Concat"))
    for x, places in moves_to(m.root.result, m, ("Concat",), len(shape)):
        line = places.reshape(-1, shape[-1])[0]
        if x.shape == shape and np.array_equal(
            places, own_places(x)[..., np.abs(line) % (shape[-1] + 1) - 1] * np.sign(line)
        ):
            return _product(x, line, op)
    raise NotProvenError


def _product(x: Value, line: Array, op: Sketch) -> Value:
    require(is_finite(x))
    size = len(line)
    return op.MatMul(x, op.table((size, size), lambda: np.eye(size)[:, np.abs(line) - 1] * np.sign(line), x.dtype))
