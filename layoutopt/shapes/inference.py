"""Walks the graph once, and gives each value its type, its shape and, if it is small, its contents."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import onnx

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Expressions, fixed, is_positive, product, symbols_of, unknown
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import standard_operator
from layoutopt.domains.ops.builders import DOMAIN as OUR_OPERATORS
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.rules.microsoft import DOMAIN as MICROSOFT
from layoutopt.rules.registry import Rules, full_name, is_understood
from layoutopt.rules.signature import NotProvenError
from layoutopt.shapes import contents, control_flow, microsoft, symbolic
from layoutopt.shapes.calls import body_of, results_of
from layoutopt.shapes.checks import check_our_operator, check_rank
from layoutopt.shapes.declared import declare_inputs, typical_size
from layoutopt.shapes.disputes import DISPUTED
from layoutopt.shapes.from_rules import shapes_by_rule
from layoutopt.shapes.standard import Facts, Partial, StandardInference

_MOST_WALKS = 3
_INVALID = (NotProvenError, ArithmeticError, IndexError, TypeError, ValueError)
"""What working out a shape raises if a fact is lacking, or the node is invalid."""


def infer(graph: Graph, rules: Rules) -> None:
    """A later node may show that a size is never 0, which settles what an earlier Reshape had to leave open."""
    declare_inputs(graph)
    expressions = graph.expressions = Expressions()
    for _ in range(_MOST_WALKS):
        expressions.doubts.clear()
        _Inference(graph, rules, expressions).scope(graph.main)
        if not any(map(is_positive, expressions.doubts)):
            break


def infer_node(graph: Graph, rules: Rules, node: Node) -> None:
    """Describes the outputs of a new node without subgraphs, and its constant inputs. Its other inputs are inferred.

    The node may yet be thrown away. So it counts as in a branch that may not run: it proves nothing about the sizes
    of other values, and if it is invalid, its outputs are left without a shape.
    """
    for value in filter(None, node.inputs):
        _describe_constant(value)
    aside = node.like(node.inputs, Scope(node.scope.proto, node.scope))
    aside.outputs = node.outputs
    _Inference(graph, rules, graph.expressions).node(aside)


class _Inference:
    def __init__(self, graph: Graph, rules: Rules, expressions: Expressions) -> None:
        self._graph, self._rules = graph, rules
        self._standard = StandardInference(graph)
        self._expressions = expressions
        self._ranks: dict[Value | None, int] = {}

    def scope(self, scope: Scope) -> None:
        self._ranks |= _ranks_from_perms(scope)
        for value in scope.initializers:
            _describe_constant(value)
        for value, _ in scope.inputs:
            value.varies = value not in scope.initializers
            if value.shape is None and value in self._ranks:
                self._fill_gaps(value, (None,) * self._ranks[value])
        for node in scope.nodes:
            self.node(node)

    def node(self, node: Node) -> None:
        first = node.outputs[0] if node.outputs else None
        if first and first.weight:
            _describe_constant(first)
            return
        varies = node.op_type not in ("Shape", "Size") and any(value and value.varies for value in node.inputs)
        for output, facts in zip_longest(node.outputs, self._facts(node)):
            if output:
                output.varies = varies
                self._assign(output, facts or Facts(), node)
        if first and node.op_type in contents.FOLLOWED and not node.domain:
            first.contents = contents.follow(node, self._expressions)

    def _assign(self, value: Value, facts: Facts, node: Node) -> None:
        value.dtype, shape, value.container = facts
        value.contents = None
        if not value.dtype and (info := self._graph.annotations.get(value.name)):
            value.dtype = info.type.tensor_type.elem_type
        is_open = shape is None or None in shape
        value.is_guessed = is_open or (
            fixed(filter(None, shape or ())) is None and any(v and v.is_guessed for v in node.inputs)
        )
        if shape is None and value in self._ranks:
            shape = (None,) * self._ranks[value]
        if shape is not None and None in shape:
            self._fill_gaps(value, shape)
        else:
            value.shape = shape  # type: ignore[assignment]  # it has no gaps
        check_rank(value)

    def _fill_gaps(self, value: Value, shape: Partial) -> None:
        value.shape = tuple(
            unknown(typical_size(self._graph, value, axis, len(shape))) if size is None else size
            for axis, size in enumerate(shape)
        )

    def _facts(self, node: Node) -> list[Facts]:
        """About the node's outputs, or as many of them as anything is known of."""
        if node.bodies:
            return control_flow.infer_bodies(node, self._graph.opset, self.scope)
        if node.domain:
            return self._foreign(node)
        if node.op_type == "SimplifiedLayerNormalization":  # onnxruntime's, though in the standard domain
            return [Facts(node.operand(1).dtype, node.operand().shape)] if node.input(0) and node.input(1) else []
        found = self._standard(node)
        if found is None:  # the node is invalid, unless ONNX only stumbled over a type that we do not know
            is_untyped = any(value and not value.dtype for value in node.inputs)
            return self._completed(node, [Facts()] * len(node.outputs)) if is_untyped else []
        if node.op_type in DISPUTED and DISPUTED[node.op_type](node):
            found = [facts._replace(shape=None) for facts in found]
        if node.is_a("RNN", "GRU", "LSTM"):
            found = [facts._replace(shape=symbolic.with_recurrent_batch(node, facts.shape)) for facts in found]
        if all(facts.shape is not None and None not in facts.shape for facts in found):
            return found
        return self._completed(node, found)

    def _foreign(self, node: Node) -> list[Facts]:
        if node.domain == CHANNELS_LAST:
            return self._channels_last(node)
        if node.domain == OUR_OPERATORS:
            check_our_operator(node)
        if node.domain == MICROSOFT and node.op_type in microsoft.SHAPES:
            with suppress(*_INVALID):
                return microsoft.facts_of(node, self._expressions)
        if node.domain in (OUR_OPERATORS, MICROSOFT) and full_name(node) in self._rules:
            return self._completed(node, [Facts(_result_type(node))])
        return self._completed(node, self._call(node) or self._standard(node) or [Facts()] * len(node.outputs))

    def _call(self, node: Node) -> list[Facts] | None:
        """ONNX's inference would believe what a function's body declares, and knows nothing of the disputes."""
        body = body_of(node, self._graph)
        if body is None:
            return None
        _Inference(body, self._rules, self._expressions).scope(body.main)
        return results_of(node, body)

    def _completed(self, node: Node, found: list[Facts]) -> list[Facts]:
        opset, handler = self._graph.opset, symbolic.HANDLERS.get(full_name(node))
        if not node.domain and not is_understood(node.op_type, opset):
            return found
        shapes: Sequence[Partial | None]
        try:
            if handler:
                shapes = [handler(node, self._expressions)] * len(found)
            else:
                shapes = shapes_by_rule(node, opset, self._rules, self._expressions)
        except _INVALID:
            return found
        if node.scope.parent is None:  # what a branch that may not run uses as a length need not be one
            _note_lengths(shapes)
        more = [*shapes, *[None] * len(found)]
        return [facts._replace(shape=_merge(facts.shape, shape)) for facts, shape in zip(found, more, strict=False)]

    def _channels_last(self, call: Node) -> list[Facts]:
        inner = standard_operator(call)
        if inner is None:
            return []
        image = call.operand()
        vector = orders.channels_last(len(image.shape or ()))
        shape = image.shape and orders.permute(image.shape, orders.invert(vector))
        inner.inputs[0] = Value(image.name, image.scope, None, image.dtype, shape)
        return [
            Facts(dtype, tuple(first[axis] for axis in vector) if first and len(first) == len(vector) else None)
            for dtype, first, _ in self._facts(inner)
        ]


def _note_lengths(shapes: Sequence[Partial | None]) -> None:
    for shape in filter(None, shapes):
        for symbol in symbols_of(product(filter(None, shape))):
            symbol.is_length = True


def _ranks_from_perms(scope: Scope) -> dict[Value | None, int]:
    """A perm gives away the rank of its operand, unless it is in a branch that other ranks may avoid."""
    perms = [(node.input(0), node.attributes.get("perm")) for node in scope.nodes if node.is_a("Transpose")]
    return {value: len(perm) for value, perm in perms if value and value.scope is scope and isinstance(perm, list)}


def _describe_constant(value: Value) -> None:
    if weight := value.weight:
        value.dtype, value.shape = weight.dtype, weight.shape
        check_rank(value)
        if value.contents is None and weight.dtype in contents.FOLLOWED_TYPES and weight.size <= contents.MAX_ELEMENTS:
            value.contents = weight.array()


def _result_type(node: Node) -> int:
    """For the operators of other domains that we have rules for."""
    if node.op_type == "ArgMax":
        return int(node.attributes.get("dtype", onnx.TensorProto.INT64))
    return microsoft.result_type(node)


def _merge(known: Partial | None, more: Partial | None) -> Partial | None:
    if known is None or more is None or len(known) != len(more):
        return more if known is None else known
    return tuple(b if a is None else a for a, b in zip(known, more, strict=True))
