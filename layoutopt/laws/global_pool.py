"""A mean over the height and width of an image as GlobalAveragePool."""

from layoutopt.algebra.orders import invert
from layoutopt.algebra.sizes import is_positive
from layoutopt.engine import Form, Match, Op, Sketch, Value, law
from layoutopt.engine.proofs import known_shape, length, proven, require
from layoutopt.graph.dtypes import NPU_FLOATS

_TO_CHANNELS_FIRST = {(2, 3): (0, 1, 2, 3), (1, 2): (0, 3, 1, 2)}


@law(
    Form("global_pool", "a mean or sum over height and width by GlobalAveragePool", default=False),
    Op("ReduceMean ReduceSum", "x"),
    "x[2,3,4,5]: y = ReduceSum(x, [1,2])",
    "x[2,3,4,5]: y = ReduceMean(x, [2,3])",
    "opset=13 x[2,3,4,5]: y = ReduceMean<axes=[-2,1], keepdims=0>(x)",
)
def global_pool(m: Match, op: Sketch) -> Value:
    shape, perm = known_shape(m.x), proven(_TO_CHANNELS_FIRST.get(tuple(sorted(a % 4 for a in m.setting("axes", [])))))
    require(len(shape) == 4, m.x.dtype in NPU_FLOATS, is_positive(*shape[1:]), isinstance(shape[perm[1]], int))
    pooled = op.transpose(op.GlobalAveragePool(op.transpose(m.x, perm)), invert(perm))
    if m.root.is_a("ReduceSum"):
        pooled = op.Mul(pooled, length(m.x, perm[2]) * length(m.x, perm[3]))
    return pooled if m.setting("keepdims") else op.reshape(pooled, known_shape(m.root.result))
