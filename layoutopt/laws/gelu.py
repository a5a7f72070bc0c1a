"""GELU in any spelling, in the one that runtimes fuse. Apart from it, few NPUs have an Erf."""

import math

from onnx import TensorProto

from layoutopt.engine import Constant, Form, Match, Node, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import proven, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.graph.index import Index
from layoutopt.laws.activations import multiple_of
from layoutopt.laws.lowering import lowering

_FIRST_OPSET, _HALF = 20, TensorProto.FLOAT16
_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)


@law(
    Form("gelu", "GELU as one operator or, before opset 20, in the spelling that is fused", default=False),
    Op("Erf", Op("Div Mul", "x", "factor", name="scaled")),
    "x[2,5]: d = Div(x, 1.4142135)  e = Erf(d)  h = Mul(x, 0.5)  m = Mul(h, e)  y = Add(h, m)",
    "opset=20 x[2,5]: d = Mul(x, 0.70710678)  e = Erf(d)  a = Add(e, 1.0)  y = Mul(a, x)",
    stage=Stage.RECOGNISE,
)
def gelu(m: Match, op: Sketch) -> Replacement:
    wanted, precision = math.sqrt(2 if m.node("scaled").is_a("Div") else 0.5), 1e-3 if m.x.dtype == _HALF else 1e-5
    require(math.isclose(proven(scalar_of(m.factor)), wanted, rel_tol=precision))
    require(m.x.dtype in NPU_FLOATS, m.opset >= _FIRST_OPSET or not is_usual_gelu(m.root, m.index))
    result, scale = multiple_of(m.x, m.root.result, (0.5, 0.5), m.index)
    return {result: _spelled(m.x, op) if scale == 1 else op.Mul(_spelled(m.x, op), scale)}


@law(
    gelu.form,
    Op("Tanh", Op("Mul", Op("Add", "x", Op("Mul", "cube", Constant("inner"))), Constant("outer"))),
    "opset=20 x[2,5]: p = Pow(x, 3.0)  c = Mul(p, 0.044715)  s = Add(x, c)  m = Mul(s, 0.7978846)  t = Tanh(m)"
    "  a = Add(t, 1.0)  h = Mul(x, 0.5)  y = Mul(h, a)",
    stage=Stage.RECOGNISE,
)
def tanh_gelu(m: Match, op: Sketch) -> Replacement:
    power, precision = proven(m.cube.producer), 1e-3 if m.x.dtype == _HALF else 1e-5
    require(power.is_a("Pow") and power.input(0) is m.x and scalar_of(power.input(1)) == 3, m.x.dtype in NPU_FLOATS)
    for factor, wanted in ((m.inner, _CUBIC), (m.outer, _SLOPE)):
        require(math.isclose(proven(scalar_of(factor)), wanted, rel_tol=precision))
    result, scale = multiple_of(m.x, m.root.result, (0.5, 0.5), m.index)
    y = op.Gelu(m.x, approximate="tanh")
    return {result: y if scale == 1 else op.Mul(y, scale)}


@lowering(
    "gelu_formula",
    "its formula, in the spelling that compilers fuse",
    Op("Gelu", "x"),
    "forbid=Gelu opset=20 x[2,3]: y = Gelu(x)",
    'forbid=Gelu opset=20 x[2,3]: y = Gelu<approximate="tanh">(x)',
)
def gelu_formula(m: Match, op: Sketch) -> Value:
    require(m.limits.support.highest_rank(m.root) is None or m.limits.support.beyond_the_opset(m.root))
    if m.setting("approximate") != "tanh":
        return _formula(m.x, op)
    inner = op.Add(m.x, op.Mul(op.Pow(m.x, op.operand(3.0, m.x.dtype)), _CUBIC))
    return op.Mul(op.Mul(m.x, 0.5), op.Add(op.Tanh(op.Mul(inner, _SLOPE)), 1))


def _spelled(x: Value, op: Sketch) -> Value:
    return op.Gelu(x) if op.opset >= _FIRST_OPSET else _formula(x, op)


def _formula(x: Value, op: Sketch) -> Value:
    return op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, math.sqrt(2))), 1)), 0.5)


def ends_a_gelu(node: Node) -> bool:
    """Whether it is the last product of the formula, without which no compiler fuses that."""
    products = [node, *filter(None, (value.producer for value in node.inputs if value))]
    sums = [value.producer for each in products if each.is_a("Mul") for value in each.inputs if value]
    return any(each and each.is_a("Add") and each.fed_by("Erf") for each in sums)


def is_usual_gelu(erf: Node, index: Index) -> bool:
    """Whether it is `x * (erf(x / √2) + 1) * 0.5`, with the three factors in any order."""

    def has(node: Node | None, op_type: str, number: float) -> bool:
        numbers = [scalar_of(value) or 0 for value in node.inputs] if node and node.is_a(op_type) else []
        return any(math.isclose(each, number, rel_tol=1e-3) for each in numbers)

    division, adder = erf.operand().producer, index.only_reader(erf.result)
    if not (division and adder and has(division, "Div", math.sqrt(2)) and has(adder, "Add", 1)):
        return False
    x, first = division.operand(), index.only_reader(adder.result)
    if not (first and first.is_a("Mul")):
        return False
    second, makers = index.only_reader(first.result), [value.producer for value in first.inputs if value]
    if x in first.inputs:
        return has(second, "Mul", 0.5)
    if has(first, "Mul", 0.5):
        return bool(second and second.is_a("Mul") and x in second.inputs)
    return any(maker and has(maker, "Mul", 0.5) and x in maker.inputs for maker in makers)
