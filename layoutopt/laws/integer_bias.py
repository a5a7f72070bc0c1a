"""A compiler that fuses a dynamically quantised product reads the Add behind it as its bias, and gives up on a sum."""

import numpy as np

from layoutopt.engine import Form, Match, Op, Sketch, Stage, Value, law
from layoutopt.engine.proofs import length, rank, require
from layoutopt.graph.index import Index

_SCALED = "q, s, z = DynamicQuantizeLinear(x)  p = {}(q, W, z)  f = Cast<to=1>(p)  t = Mul(s, 0.01)  r = Mul(f, t)"


@law(
    Form("integer_bias", "a bias of zeros between a product of integers and a sum", default=False),
    Op("Add", "a", "b"),
    "x[2,3,4] W:int8[4,4]:" + _SCALED.format("MatMulInteger") + "  y = Add(x, r)",
    "x[1,2,3,4] W:int8[2,2,1,1]:" + _SCALED.format("ConvInteger") + "  y = Add(r, x)",
    stage=Stage.RECOGNISE,
)
def integer_bias(m: Match, op: Sketch) -> Value:
    require(m.a.varies, m.b.varies)
    terms = [_with_bias(value, m.index, op) for value in (m.a, m.b)]
    require(terms != [m.a, m.b])
    return op.like(m.root, *terms)


def _with_bias(value: Value, index: Index, op: Sketch) -> Value:
    scaling = value.producer
    for factor in scaling.inputs if scaling and scaling.is_a("Mul") and index.only_reader(value) else ():
        cast = factor and factor.producer
        if cast and cast.is_a("Cast") and (product := cast.fed_by("MatMulInteger", "ConvInteger")):
            require(product.fed_by("DynamicQuantizeLinear"), product.is_a("MatMulInteger") or rank(value) == 4)
            shape = (1, length(value, 1), 1, 1) if product.is_a("ConvInteger") else (length(value, -1),)
            return op.Add(value, np.zeros(shape))
    return value
