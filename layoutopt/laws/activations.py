"""Finds the activation that follows a tensor, however many pointwise nodes spell it."""

import math
from contextlib import suppress

from onnx import TensorProto

from layoutopt.algebra.polynomials import ONE, UNIT, Polynomial, Term, plus, times
from layoutopt.engine import Node, Value
from layoutopt.engine.proofs import proven, require, scalar_of
from layoutopt.graph.index import Index
from layoutopt.rules.registry import RULES, is_pointwise
from layoutopt.rules.signature import NotProvenError

POINTWISE = [name for name, rule in RULES.items() if rule.family == "pointwise" and "." not in name]
_MOST_NODES, _HALF = 16, TensorProto.FLOAT16
_X, _GATE, _GATED = Term(x=1), Term(mean=1), Term(x=1, mean=1)  # any second unknown will do for the gate
_NOT_ACTIVATIONS = ("Cast", "CastLike", "Dropout", "Identity", "BitCast", "QuantizeLinear", "DequantizeLinear")


def is_activation(node: Node) -> bool:
    return is_pointwise(node) and node.op_type not in _NOT_ACTIVATIONS and len(node.outputs) == 1


def activation_of(value: Value, index: Index) -> list[Node]:
    """The most nodes that compute one result from the value and scalars, and are all that reads its elements."""
    nodes, known, pending = list[Node](), {value}, list(index.readers[value])
    while pending and len(nodes) < _MOST_NODES:
        node = pending.pop(0)
        if is_activation(node) and node not in nodes and all(v in known or _is_scalar(v) for v in node.inputs if v):
            nodes.append(node)
            known.add(node.result)
            pending += index.readers[node.result]
    while nodes and not _is_whole(nodes, value, index):
        nodes.pop()
    return nodes


def _is_scalar(value: Value) -> bool:
    return len(value.shape or ()) <= 1 and scalar_of(value) is not None


def _is_whole(nodes: list[Node], value: Value, index: Index) -> bool:
    result = nodes[-1].result
    is_alike = (result.dtype, result.shape) == (value.dtype, value.shape)
    return is_alike and set(index.data_readers(value)) <= set(nodes) and index.is_closed(nodes, [result])


def multiple_of(x: Value, gate: Value, line: tuple[float, float], index: Index) -> tuple[Value, float]:
    """The last value that is a multiple of `x * (line[0] + line[1] * gate)`, however it is spelled, and that factor."""
    wanted = {term: number for term, number in zip((_X, _GATED), line, strict=True) if number}
    known: dict[Value, Polynomial] = {x: {_X: UNIT}, gate: {_GATE: UNIT}}
    pending, found, precision = [*index.readers[x], *index.readers[gate]], None, 1e-3 if x.dtype == _HALF else 1e-6
    while pending and len(known) < _MOST_NODES:
        with suppress(NotProvenError, OverflowError):
            node = pending.pop(0)
            terms = known[node.result] = _followed(node, known)
            pending += index.readers[node.result]
            require(terms.keys() == wanted.keys(), node.result.shape == x.shape)
            factors = [terms[term].item() / number for term, number in wanted.items()]
            if math.isclose(min(factors), max(factors)) and (not found or index.only_reader(found[0]) is node):
                found = node.result, 1 if math.isclose(factors[0], 1, rel_tol=precision) else factors[0]
    return proven(found)


def _followed(node: Node, known: dict[Value, Polynomial]) -> Polynomial:
    require(node.is_a("Add", "Sub", "Mul", "Div"))
    a, b = (known.get(v) or {ONE: UNIT * proven(scalar_of(v))} for v in (node.operand(0), node.operand(1)))
    if node.is_a("Div"):
        require(b.keys() == {ONE}, b.get(ONE))
        return times(a, {ONE: 1 / b[ONE]})
    return times(a, b) if node.is_a("Mul") else plus(a, times(b, {ONE: UNIT if node.is_a("Add") else -UNIT}))
