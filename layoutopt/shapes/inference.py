"""Walks the graph once, and gives each value its type, its shape and, if it is small, its contents."""

import math
from collections.abc import Sequence

import onnx

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import Expressions, Shape, Size, may_be_empty, sample, symbols_of, unknown
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.ops.builders import DOMAIN as OUR_OPERATORS
from layoutopt.rules.registry import full_name, is_understood
from layoutopt.rules.signature import NotProvenError, numbers_at
from layoutopt.shapes import contents, symbolic
from layoutopt.shapes.checks import check_our_operator, check_rank, is_permutation
from layoutopt.shapes.from_rules import shapes_by_rule
from layoutopt.shapes.standard import Facts, Partial, StandardInference
from layoutopt.targets.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.targets.channels_last import standard_operator

TYPICAL_BATCH = 1
TYPICAL_SIZE = 128
_TYPICAL_TRIPS = 8
_NO_NAME = ("", "?", "-1", "None", "unk", "unknown")
_SIZED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique", "Loop", "If")


def infer(graph: Graph) -> None:
    _Inference(graph).run()


class _Inference:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.standard = StandardInference(graph)
        self.expressions = Expressions()
        self.samples: dict[Value, Sequence[int]] = {}

    def run(self) -> None:
        named: dict[str, Size] = {}
        # Inputs with a sample come first, so that others which share a size's name get its sample.
        inputs, samples = self.graph.main.inputs, self.graph.samples
        self.samples = {value: samples[info.name] for value, info in inputs if info.name in samples}
        for value, info in sorted(inputs, key=lambda entry: entry[0] not in self.samples):
            self._declare(value, info.type, named)
        self._scope(self.graph.main)

    def _declare(self, value: Value, declared: onnx.TypeProto, named: dict[str, Size]) -> None:
        tensor = declared.tensor_type
        value.dtype, value.shape, value.contents = tensor.elem_type, None, None
        value.container = None if declared.HasField("tensor_type") else _without_shapes(declared)
        if not tensor.HasField("shape"):
            return
        shape: list[Size] = []
        for axis, dim in enumerate(tensor.shape.dim):
            size: Size = dim.dim_value
            if dim.dim_value <= 0:
                size = unknown(self._typical(value, axis, len(tensor.shape.dim)))
                # Exporters also use one name to mean "any size", which shows when it repeats within a tensor.
                if dim.dim_param not in _NO_NAME and named.get(dim.dim_param) not in shape:
                    size = named.setdefault(dim.dim_param, size)
            shape.append(size)
        value.shape = tuple(shape)
        check_rank(value)

    def _typical(self, value: Value, axis: int, rank: int) -> int:
        given = self.samples.get(value, ())
        if len(given) == rank:
            return max(1, given[axis])
        info = self.graph.annotations.get(value.name)
        if (
            info
            and len(info.type.tensor_type.shape.dim) == rank
            and info.type.tensor_type.shape.dim[axis].dim_value > 0
        ):
            return info.type.tensor_type.shape.dim[axis].dim_value
        like = value.producer.input(0) if value.producer else None
        if like and like.shape and len(like.shape) == rank:
            return max(1, sample(like.shape[axis]))
        return TYPICAL_BATCH if axis == 0 and rank > 1 else TYPICAL_SIZE

    def _scope(self, scope: Scope) -> None:
        for value in scope.initializers:
            if value.weight:
                _describe_constant(value)
        for node in scope.nodes:
            if node.op_type == "Constant" and node.outputs and node.outputs[0] and node.result.weight:
                _describe_constant(node.result)
                continue
            for output, facts in zip(node.outputs, self._facts(node), strict=False):
                if output:
                    self._assign(output, facts, node)
            if node.op_type in contents.FOLLOWED and not node.domain and node.outputs and node.outputs[0]:
                node.result.contents = contents.follow(node, self.expressions)

    def _assign(self, value: Value, facts: Facts, node: Node) -> None:
        value.dtype, shape, value.container = facts
        value.contents = None
        if not value.dtype and (info := self.graph.annotations.get(value.name)):
            value.dtype = info.type.tensor_type.elem_type
        if shape is not None and None in shape:
            may_be_zero = node.op_type in _SIZED_BY_DATA or any(v and may_be_empty(v.shape or ()) for v in node.inputs)
            shape = tuple(
                unknown(self._typical(value, axis, len(shape)), may_be_zero=may_be_zero) if size is None else size
                for axis, size in enumerate(shape)
            )
        value.shape = shape  # type: ignore[assignment]  # the gaps are filled
        check_rank(value)

    def _facts(self, node: Node) -> list[Facts]:
        nothing = [Facts()] * len(node.outputs)
        if node.bodies:
            return self._control_flow(node) + nothing
        if node.domain == CHANNELS_LAST:
            return self._channels_last(node) + nothing
        if node.domain == OUR_OPERATORS:
            check_our_operator(node)
            return self._completed(node, [Facts(_our_result_type(node))])
        if node.is_a("Transpose"):
            self._learn_rank(node)
        found = self.standard(node)
        if found is None and not node.domain:
            return nothing
        found = found or nothing
        if node.attributes.protos and (node.attributes.get("ceil_mode") or symbolic.crops(node)):
            found = [facts._replace(shape=None) for facts in found]  # runtimes round these in their own ways
        if node.is_a("RNN", "GRU", "LSTM") and (batch := symbolic.recurrent_batch(node)):
            found = [f._replace(shape=f.shape and (*f.shape[:-2], batch, f.shape[-1])) for f in found]
        if all(facts.shape is not None and None not in facts.shape for facts in found):
            return found
        return self._completed(node, found)

    def _completed(self, node: Node, found: list[Facts]) -> list[Facts]:
        if not node.domain and not is_understood(node.op_type, self.graph.opset):
            return found
        try:
            handler = symbolic.HANDLERS.get(full_name(node))
            shapes: Sequence[Partial | None]
            shapes = (
                [handler(node, self.expressions)] * len(found)
                if handler
                else shapes_by_rule(node, self.graph.opset, self.expressions)
            )
        except (NotProvenError, IndexError, TypeError, ValueError):  # the node may be invalid
            return found
        for size in (size for shape in shapes for size in shape or () if size is not None):
            for symbol in symbols_of(size):
                symbol.is_length = True
        return [
            facts._replace(shape=_merge(facts.shape, shape)) for facts, shape in zip(found, shapes, strict=False)
        ] + found[len(shapes) :]

    def _learn_rank(self, transpose: Node) -> None:
        """A perm gives away the rank of its operand, unless it is in a branch that other ranks may avoid."""
        value, perm = transpose.input(0), transpose.attributes.get("perm")
        if value and value.shape is None and value.scope is transpose.scope and is_permutation(perm):
            value.shape = tuple(unknown(self._typical(value, axis, len(perm))) for axis in range(len(perm)))

    def _channels_last(self, call: Node) -> list[Facts]:
        inner = standard_operator(call)
        if inner is None:
            return []
        image = call.operand()
        vector = orders.channels_last(len(image.shape or ()))
        shape = image.shape and orders.permute(image.shape, orders.invert(vector))
        inner.inputs[0] = Value(image.name, image.scope, None, image.dtype, shape)
        found = self._facts(inner)
        is_image = [facts.shape is not None and len(facts.shape) == len(vector) for facts in found]
        return [
            facts._replace(shape=tuple(facts.shape[axis] for axis in vector) if facts.shape and fits else None)
            for facts, fits in zip(found, is_image, strict=True)
        ]

    def _control_flow(self, node: Node) -> list[Facts]:
        for _, body in node.bodies:
            body.is_loop = not node.is_a("If")
            trips = (numbers_at(node, 0) or [_TYPICAL_TRIPS])[0] if node.is_a("Loop") else _TYPICAL_TRIPS
            body.runs = node.scope.runs * (min(max(1, int(trips)), 1000) if body.is_loop else 1)
            for index, (value, info) in enumerate(body.inputs):
                self._body_input(node, index, value, info)
            self._scope(body)
        results = [[value for value, _ in body.outputs] for _, body in node.bodies]
        if node.is_a("If") and len(results) == 2:
            return [Facts(a.dtype, _common(a.shape, b.shape), None) for a, b in zip(*results, strict=False)]
        return (
            [Facts(value.dtype) for value in results[0][node.op_type == "Loop" :]] if node.is_a("Loop", "Scan") else []
        )

    def _body_input(self, node: Node, index: int, value: Value, info: onnx.ValueInfoProto) -> None:
        self._declare(value, info.type, {})
        # What a loop carries may change size from trip to trip, whatever the body declares.
        value.shape = value.shape and tuple(unknown(max(1, sample(size))) for size in value.shape)
        outer = node.input(index)
        if outer and node.is_a("Scan") and self.graph.opset >= 9 and outer.shape is not None:
            scanned = index - len(node.inputs) + node.attributes.get("num_scan_inputs", 0)
            shape = list(outer.shape)
            if scanned >= 0 and shape:
                del shape[(node.attributes.get("scan_input_axes") or [0] * (scanned + 1))[scanned] % len(shape)]
            value.dtype, value.shape = outer.dtype, tuple(shape)


def _describe_constant(value: Value) -> None:
    weight = value.weight
    assert weight
    value.dtype, value.shape = weight.dtype, weight.shape
    check_rank(value)
    if (
        value.contents is None
        and weight.dtype in contents.FOLLOWED_TYPES
        and math.prod(weight.shape) <= contents.MAX_ELEMENTS
    ):
        value.contents = weight.array()


def _our_result_type(node: Node) -> int:
    return (
        int(node.attributes.get("dtype", onnx.TensorProto.INT64)) if node.op_type == "ArgMax" else node.operand().dtype
    )


def _merge(known: Partial | None, more: Partial | None) -> Partial | None:
    if known is None or more is None or len(known) != len(more):
        return more if known is None else known
    return tuple(b if a is None else a for a, b in zip(known, more, strict=True))


def _common(a: Shape | None, b: Shape | None) -> Partial | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def _without_shapes(declared: onnx.TypeProto) -> bytes | None:
    """Runtimes do not enforce the shapes inside sequences and optionals."""
    stripped = inner = onnx.TypeProto.FromString(declared.SerializeToString())
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if inner.HasField("tensor_type"):
        inner.tensor_type.ClearField("shape")
    return stripped.SerializeToString() or None
