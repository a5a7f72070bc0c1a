"""Brings tensors into a chip's range by powers of two, which change no digit.

A tensor with the exponent `e` is stored as its true values over 2**e. An operator that commutes with scaling hands an
exponent on, and a Mul changes it. Constants are stored anew, at no cost.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from layoutopt.checking.editing import Edition, for_the_chip
from layoutopt.graph.model import RESHAPES, Graph, Node, Value, reads
from layoutopt.runtimes.noise import STANDS_FOR_INFINITY

_ALIKE = ("Add", "Sub", "Sum", "Mean", "Max", "Min", "Concat", "Where", "Clip", "Pad")
"""All their floats have one exponent."""
_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_PRODUCTS = {"Div": -1} | dict.fromkeys(["Mul", "MatMul", "Gemm", "Conv", "ConvTranspose"], 1)
"""The sign of the second input's exponent in the result's. A bias has the result's."""
_NORMS = ("LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization")
_DEGREES = {
    **dict.fromkeys([*RESHAPES, "Identity", "Transpose", "Slice", "Split", "Expand", "Tile", "Trilu", "Resize"], 1),
    **dict.fromkeys(["Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "CumSum", "DFT"], 1),
    **dict.fromkeys(["Abs", "Neg", "Relu", "LeakyRelu", "PRelu", "AveragePool", "MaxPool", "LpPool", "STFT"], 1),
    **{f"Reduce{kind}": 1 for kind in ("Sum", "Mean", "Max", "Min", "L1", "L2")},
    **{f"Global{kind}Pool": 1 for kind in ("Average", "Max", "Lp")},
    **dict.fromkeys([*_NORMS, "LpNormalization", "ArgMax", "ArgMin", "Sign", "Log"], 0),
    **{"Sqrt": 0.5, "Reciprocal": -1, "ReduceSumSquare": 2},
}
"""The result's exponent over the first input's. A norm's epsilon follows, and a Log gets a term added."""
_UNSCALED_ATTRIBUTES = {"min", "max", "value", "extrapolation_value"}
_EXPONENTS = sorted(range(-60, 61), key=abs)
_LONGEST_STEP = 14
"""A Mul's factor is one of the chip's numbers too."""
_COST_OF_A_MUL, _COST_OF_A_CONSTANT, _PER_OCTAVE_TOO_LOW, _PER_OCTAVE_TOO_HIGH = 0.5, 0.01, 0.2, 10


class _Way(NamedTuple):
    inputs: dict[int, int]
    """Exponents by position. Any other input has 0."""
    result: int


def scaled(graph: Graph, peaks: Mapping[Value, float], troubled: Collection[Value], level: float) -> Graph | None:
    """Aims the peak of each troubled tensor at 2**`level`. None if no operator near them allows that."""
    scaler, on_chip = _Scaler(graph, peaks, set(troubled), level), set(for_the_chip(graph))
    for node in graph.main.nodes:
        is_near = node in on_chip and not scaler.troubled.isdisjoint([*node.inputs, *node.outputs])
        scaler.add(node, min(_ways(node), key=lambda way: scaler.cost(node, way)) if is_near else _Way({}, 0))
    for value, _ in graph.main.outputs:
        scaler.at(value, 0, None)
    return scaler.edition.finished() if scaler.has_scaled else None


def _ways(node: Node) -> Iterator[_Way]:
    yield _Way({}, 0)
    floats = [index for index, value in enumerate(node.inputs) if value and value.dtype == TensorProto.FLOAT]
    has_statistics = node.is_a(*_NORMS) and any(node.outputs[1:])
    if not floats or has_statistics or any(map(node.attributes.get, _UNSCALED_ATTRIBUTES)):
        return
    if node.is_a(*_ALIKE, *_COMPARING) and not (node.is_a("Clip") and node.attributes.protos):
        yield from (_Way(dict.fromkeys(floats, e), e * node.is_a(*_ALIKE)) for e in _EXPONENTS)
    elif node.is_a(*_PRODUCTS):
        for first, second in product(_EXPONENTS, repeat=2):
            result = first + _PRODUCTS[node.op_type] * second
            yield _Way(dict(zip(floats, (first, second, result), strict=False)), result)
    elif (degree := _degree(node)) is not None and floats[0] == 0:
        yield from (_Way({0: e}, int(e * degree)) for e in _EXPONENTS if e * degree % 1 == 0)


def _degree(node: Node) -> float | None:
    if node.is_a("Pow") and (power := node.operand(1)).is_constant and power.array().size == 1:
        return float(power.array().item())
    return _DEGREES[node.op_type] if node.is_a(*_DEGREES) else None


class _Scaler:
    def __init__(self, graph: Graph, peaks: Mapping[Value, float], troubled: set[Value], level: float) -> None:
        self.edition, self.troubled, self.has_scaled = Edition(graph), troubled, False
        self._peaks, self._level = dict(peaks), level
        self._copies: dict[Value, dict[int, Value]] = {}
        """By exponent. The first is the one that was computed."""

    def cost(self, node: Node, way: _Way) -> float:
        read = {(node.operand(index), e) for index, e in way.inputs.items()}
        read.update((value, 0) for index, value in enumerate(node.inputs) if value and index not in way.inputs)
        made = [(value, way.result) for value in node.outputs if value]
        missing = [value for value, e in read if e not in self._copies.get(value, (0,))]
        changes = sum(_COST_OF_A_MUL if value.varies else _COST_OF_A_CONSTANT for value in missing)
        return changes + sum(self._misfit(value, e) for value, e in (*read, *made))

    def _misfit(self, value: Value, exponent: int) -> float:
        if value.weight and value.dtype == TensorProto.FLOAT and value not in self._peaks:
            self._peaks[value] = float(np.abs(value.array()).max(initial=0))
        if (peak := self._peaks.get(value, 0)) >= STANDS_FOR_INFINITY:
            return math.inf if exponent else 0
        if not peak:
            return 0
        own, aim = math.log2(peak), self._level
        low, high = (aim - 1, aim) if value in self.troubled else (min(own, 0), max(own, aim))
        stored = own - exponent
        return _PER_OCTAVE_TOO_LOW * max(0, low - stored) + _PER_OCTAVE_TOO_HIGH * max(0, stored - high)

    def add(self, node: Node, way: _Way) -> None:
        edition, first = self.edition, way.inputs.get(0, 0)
        for value in reads(node) if node.bodies else ():
            self.at(value, 0, node)
        inputs = [value and self.at(value, way.inputs.get(i, 0), node) for i, value in enumerate(node.inputs)]
        new = replace(node, inputs=inputs, outputs=[value and self._made(value, way.result) for value in node.outputs])
        edition.scope.nodes.append(new)
        self.has_scaled |= any(way.inputs.values())
        if first and node.is_a(*_NORMS):
            new.attributes = node.attributes.replace(
                epsilon=math.ldexp(node.attributes.get("epsilon", 1e-5), -2 * first)
            )
        elif first and node.is_a("Log"):
            new.outputs = [edition.like(node.result, "scaled")]
            term = edition.constant(np.float32(first * math.log(2)), "layoutopt_log_of_scale")
            edition.add("Add", [new.result, term], node.result, node)

    def _made(self, value: Value, exponent: int) -> Value:
        if not exponent or value.dtype != TensorProto.FLOAT:
            return value
        self._copies[value] = {exponent: self.edition.like(value, "scaled")}
        return self._copies[value][exponent]

    def at(self, value: Value, exponent: int, reader: Node | None) -> Value:
        edition, copies = self.edition, self._copies.setdefault(value, {0: value})
        if exponent not in copies and value.weight:
            weight = value.weight.mapped(lambda array: np.asarray(np.ldexp(array, -exponent)))
            copies[exponent] = edition.constant(weight, f"{value.name}_scaled")
        now = next(iter(copies))
        while exponent not in copies:
            step = max(-_LONGEST_STEP, min(exponent - now, _LONGEST_STEP))
            if now + step not in copies:
                factor = edition.constant(np.float32(2.0**-step), "layoutopt_scale")
                result = edition.like(value, "scaled") if now + step else value
                copies[now + step] = edition.add("Mul", [copies[now], factor], result, value.producer or reader)
            now += step
        return copies[exponent]
