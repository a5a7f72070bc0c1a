"""A linear layer whose result is only sliced, such as one for Q, K and V together, becomes one per slice."""

from functools import reduce
from itertools import takewhile

import numpy as np

from layoutopt.algebra import orders
from layoutopt.engine import RESHAPES, Form, Match, Op, Replacement, Sketch, law
from layoutopt.engine.proofs import known_shape, require, resized
from layoutopt.laws.columns import PICKERS, columns_behind, picks, trace


@law(
    Form("split_projection", "a linear layer that is only sliced, as one per slice", default=False),
    Op(PICKERS, "x", ...),
    "x[2,5,4] W[4,8] B[8]: m = MatMul(x, W)  p = Add(m, B)  r = Reshape(p, [2,5,2,4])"
    "  t = Transpose<perm=[2,0,1,3]>(r)  a = Gather(t, 0)  b = Gather(t, 1)  y = Sub(a, b)",
    "x[1,4,3,3] W[4,4,1,1] B[4]: c = Conv(x, W, B)  a, b = Split<axis=1>(c, [2,2])  y = Sub(a, b)",
    "x[3,4] W[4,4]: g = Gemm(x, W)  a = Slice(g, [0], [2], [1], [1])  b = Slice(g, [2], [4], [1])  y = Sub(a, b)",
)
def split_projection(m: Match, op: Sketch) -> Replacement:
    layer, movers = trace(m.x, m.index)
    reshapes = list(takewhile(lambda node: node.is_a(*RESHAPES), movers))
    columns, shape = columns_behind(layer, reshapes), known_shape(reshapes[-1].result if reshapes else layer.result)
    perms = [node.attributes.get("perm") for node in movers[len(reshapes) :]]
    require(all(perms), columns.size == layer.width, layer.product.attributes.get("group", 1) == 1)
    perm = reduce(orders.compose, perms, orders.identity(len(shape)))
    pieces, taken = {}, list[int]()
    for picker in m.index.readers[m.x]:
        require(picker.is_a(*PICKERS), picker.operand() is m.x)
        axis, places = picks(picker)
        require(columns.shape[perm[axis]] == shape[perm[axis]])
        for result, at in zip(picker.outputs, places, strict=True):
            if result and m.index.data_readers(result):
                taken += (own := np.take(columns, at, perm[axis]).ravel().tolist())
                bias = layer.bias and op.Gather(op.reshape(layer.bias, (layer.width,)), own)
                piece = layer.rebuilt(op, layer.x, op.Gather(layer.weight, own, axis=layer.weight_axis), bias)
                piece = op.transpose(op.reshape(piece, resized(shape, perm[axis], at.size)), perm)
                pieces[result] = op.reshape(piece, known_shape(result))
    uses = {(reader.op_type, reader.inputs.index(piece)) for piece in pieces for reader in m.index.readers[piece]}
    are_heads = len(uses) == 1 and uses.pop()[0] in ("MatMul", "Transpose")  # faster with one projection
    require(len(pieces) > 1, len(set(taken)) == len(taken), not are_heads)
    return pieces
