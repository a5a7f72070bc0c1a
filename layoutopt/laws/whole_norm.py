"""A spelled-out RMSNorm or L2 normalisation as one operator, whose kernel holds squares that float16 does not."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from layoutopt.engine import RESHAPES, Form, Match, Node, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, length, proven, rank, require, scalar_of
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.graph.index import Index
from layoutopt.laws.moments import REDUCTIONS, along_last_axis, axes_of, norm_from
from layoutopt.rules.signature import NotProvenError

_GUARD = 1.001e-6
"""A bound on a norm that is no higher only keeps 0 / 0 away, as LpNormalization does by itself."""
_FIRST_OPSET = 23
_EXPONENTS = {"Sqrt": 0.5, "Reciprocal": -1.0}
_RMS = "p = Pow(x, 2.0)  m = ReduceMean(p, {})  e = Add(m, 1e-6)  s = Sqrt(e)  "


@dataclass(frozen=True)
class _Statistic:
    """`value = factor * max(sum of squares + epsilon, floor) ** power`"""

    value: Value
    factor: float = 1
    power: float = 1
    epsilon: float = 0
    floor: float = 0


@law(
    Form("whole_norm", "a spelled-out RMSNorm or L2 normalisation as one operator", default=False, keeps_in_range=True),
    Op([*REDUCTIONS, "ReduceL2", "ReduceSumSquare"], "reduced", ...),
    "opset=23 x[2,3,8] G[8]:" + _RMS.format([-1]) + "r = Div(1.0, s)  n = Mul(x, r)  y = Mul(G, n)",
    "opset=23 x[2,8,3,2] G[8,1,1]:" + _RMS.format([1]) + "g = Mul(G, x)  y = Div(g, s)",
    "opset=13 x[2,3,8]:" + _RMS.format([1, 2]) + "y = Div(x, s)",
    "x[2,8,3]: n = ReduceL2(x, [1])  c = Clip(n, 1e-12)  e = Expand(c, [2,8,3])  y = Div(x, e)",
    "x[2,8]: a = Abs(x)  q = Mul(a, a)  t = ReduceSum<keepdims=0>(q, [1])  u = Unsqueeze(t, [1])  c = Max(u, 1e-12)"
    "  r = Pow(c, -0.5)  y = Mul(r, x)",
    stage=Stage.RECOGNISE,
)
def whole_norm(m: Match, op: Sketch) -> Replacement:
    x, axes = _squared(m.reduced) if m.root.is_a(*REDUCTIONS) else m.reduced, axes_of(m.root)
    x = maker.operand() if (maker := x.producer) and maker.is_a("Abs") else x
    require(x.dtype in NPU_FLOATS, x.shape == known_shape(m.reduced), not _is_in_a_layer_norm(m.root, x, m.index))
    count = math.prod(length(x, axis) for axis in axes)
    start = _Statistic(m.root.result, 1 / count if m.root.is_a("ReduceMean") else 1, 1 - m.root.is_a("ReduceL2") / 2)
    *_, last = _followed(start, x, axes, m.index)
    quotient = proven(m.index.only_reader(last.value))
    require((quotient.op_type, last.power) in (("Mul", -0.5), ("Div", 0.5)), not quotient.domain)
    require(quotient.is_a("Mul") or quotient.input(1) is last.value, quotient.result.shape == x.shape)
    result, gain = quotient.result, np.full([1] * rank(x), last.factor ** (-2 * last.power))
    if (numerator := _other(quotient, last.value)) is not x:
        gain = gain * _gain(proven(numerator.producer), x)
    with suppress(NotProvenError):
        scaling = proven(m.index.only_reader(result))
        result, gain = scaling.result, gain * _gain(scaling, result)

    if last.floor:
        require(not last.epsilon, last.floor <= _GUARD**2)
        y = along_last_axis(x, axes, op.LpNormalization, op) if axes[1:] else op.LpNormalization(x, axis=axes[0])
    elif op.opset >= _FIRST_OPSET and m.limits.support.ways("RMSNormalization"):
        sizes = [length(x, axis) if axis in axes else 1 for axis in range(rank(x))]
        is_inside = all(size in (1, own) for size, own in zip(gain.shape, sizes, strict=True))
        inner, gain = (gain, np.ones(1)) if is_inside else (1, gain)
        weight, epsilon = np.broadcast_to(inner / math.sqrt(count), sizes).ravel(), last.epsilon / count
        y = along_last_axis(x, axes, lambda rows: op.RMSNormalization(rows, weight, epsilon=epsilon), op)
    else:
        require(last.epsilon)  # without it, zeros give NaN
        y = along_last_axis(x, axes, lambda rows: _with_epsilon(rows, last.epsilon, op), op)
    return {result: op.Mul(y, gain) if np.any(gain != 1) else y}


def _with_epsilon(rows: Value, epsilon: float, op: Sketch) -> Value:
    """Its root joins each row as one more element."""
    return op.sliced(op.LpNormalization(op.padded(rows, -1, 0, 1, math.sqrt(epsilon))), -1, 0, length(rows, -1))


def _squared(squares: Value) -> Value:
    node = proven(squares.producer)
    require(node.input(0) is node.input(1) if node.is_a("Mul") else node.is_a("Pow") and scalar_of(node.input(1)) == 2)
    return node.operand()


def _is_in_a_layer_norm(reduction: Node, x: Value, index: Index) -> bool:
    with suppress(NotProvenError):
        mean = proven(proven(x.producer).operand(1).producer)
        return mean.is_a(*REDUCTIONS) and reduction in norm_from(mean, index).nodes
    return False


def _followed(known: _Statistic, x: Value, axes: tuple[int, ...], index: Index) -> Iterator[_Statistic]:
    """Each value on the way from the sum that broadcasts against `x` as the sum should."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(known_shape(x)))
    with suppress(NotProvenError):
        while True:
            shape = known_shape(known.value)
            is_lined_up = (1,) * (len(kept) - len(shape)) + shape in (kept, x.shape)
            yield from [known] * is_lined_up
            node = proven(index.only_reader(known.value))
            if node.is_a("Expand"):
                require(is_lined_up, node.result.shape == x.shape)
            elif node.is_a(*RESHAPES):
                require(known.value.shape != x.shape, node.result.shape == kept)
            else:
                known = _after(node, known)
            known = replace(known, value=node.result)


def _after(node: Node, known: _Statistic) -> _Statistic:
    require(not node.domain, node.result.shape == known.value.shape)
    is_first, others = node.input(0) is known.value, [v for v in node.inputs if v and v is not known.value]
    numbers = [proven(scalar_of(value)) for value in others]
    match node.op_type, numbers:
        case "Sqrt" | "Reciprocal", []:
            return _raised(known, _EXPONENTS[node.op_type])
        case "Pow", [exponent] if is_first and exponent in (0.5, -0.5, -1):
            return _raised(known, exponent)
        case "Mul" | "Div", [number] if 0 < number < math.inf:
            known = known if is_first or node.is_a("Mul") else _raised(known, -1)
            return replace(known, factor=known.factor * number ** (-1 if is_first and node.is_a("Div") else 1))
        case "Add", [number] if number >= 0 and known.power == 1 and not known.floor:
            return replace(known, epsilon=known.epsilon + number / known.factor)
        case "Clip", _ if is_first and known.power > 0 and not node.input(2) and "max" not in node.attributes.values:
            return _bounded(known, numbers[0] if numbers else node.attributes.get("min", 0))
        case "Max", [number] if known.power > 0:
            return _bounded(known, number)
    raise NotProvenError


def _raised(known: _Statistic, exponent: float) -> _Statistic:
    return replace(known, factor=known.factor**exponent, power=known.power * exponent)


def _bounded(known: _Statistic, least: float) -> _Statistic:
    require(least >= 0)
    return replace(known, floor=max(known.floor, (least / known.factor) ** (1 / known.power)))


def _other(node: Node, operand: Value) -> Value:
    return node.operand(1 - node.inputs.index(operand))


def _gain(scaling: Node, x: Value) -> np.ndarray:
    require(scaling.is_a("Mul"), x in scaling.inputs, scaling.result.shape == x.shape)
    require((gain := _other(scaling, x)).is_constant)
    return gain.array().astype(np.float64)
