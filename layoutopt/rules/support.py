"""Which nodes a target takes, by its table of operators and its other limits."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx

from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.rules.bounds import bounds_of
from layoutopt.rules.registry import full_name
from layoutopt.rules.resizes import is_told_by_sizes
from layoutopt.rules.schemas import defaults_of, schema_of
from layoutopt.rules.versions import InexpressibleError, respelled

Terms: TypeAlias = Mapping[str, Any]
"""One way in which an operator is taken. A key that is none of `TERMS` names an attribute, and lists its values."""
TERMS = {
    **dict.fromkeys(["min_rank", "max_rank", "max_inputs", "max_outputs", "min_opset", "min_weight_rank"], int),
    **dict.fromkeys(["types", "constant", "floats", "not_negative", "within", "factors"], list),
    **dict.fromkeys(["last_axis", "told_by_sizes"], bool),
}
ANY_RANK = 64
_NEVER_RUN = ("Identity", "Constant")


@dataclass(frozen=True, eq=False)
class Support:
    opset: int
    operators: Mapping[str, Sequence[Terms]] = field(default_factory=dict)
    """If it takes any, it takes no others."""
    forbidden: frozenset[str] = frozenset()
    types: frozenset[str] = frozenset()
    max_rank: int | None = None
    max_opset: int | None = None

    @property
    def has_limits(self) -> bool:
        return any((self.operators, self.forbidden, self.types, self.max_rank, self.max_opset))

    @cached_property
    def _is_listing(self) -> bool:
        return any(self.operators.values())

    def ways(self, name: str) -> Sequence[Terms]:
        is_unlisted = self._is_listing and name not in _NEVER_RUN and not name.startswith("layoutopt")
        return () if name in self.forbidden else self.operators.get(name, () if is_unlisted else ({},))

    def refusal(self, node: Node) -> str | None:
        """Why the target does not take this node, in plain words. What depends on constants alone never runs there."""
        if node.op_type in self.forbidden and not node.domain:
            return f"the target forbids {node.op_type}"
        if too_new := self.beyond_the_opset(node):
            return too_new
        if self.max_rank and rank_of(node) > self.max_rank:
            return f"it has rank {rank_of(node)}, and the target takes {self.max_rank} at most"
        if not (self.operators or self.types) or not any(value and value.varies for value in node.outputs):
            return None
        if self.types and (other := {type_name(v) for v in _operands(node) if v.dtype and v.varies} - self.types):
            return f"the target has no {min(other)}"
        faults = [list(self._faults(node, terms, rank_of(node))) for terms in self.ways(full_name(node))]
        fewest = min(faults, key=len, default=["the target has no such operator"])
        return fewest[0] if fewest else None

    def highest_rank(self, node: Node) -> int | None:
        """The node's own rank, or the highest below that at which the target would take it."""
        ways, ranks = self.ways(full_name(node)), range(min(rank_of(node), self.max_rank or ANY_RANK), -1, -1)
        return next((rank for rank in ranks if any(not any(self._faults(node, way, rank)) for way in ways)), None)

    def rank_limit(self, op_type: str) -> int:
        """Whatever the node is like."""
        return max((int(way.get("max_rank", ANY_RANK)) for way in self.ways(op_type)), default=ANY_RANK)

    def reshapes(self, value: Value) -> bool:
        """Whether the table takes a Reshape to such a tensor."""
        node = Node("Reshape", [value], value.scope, outputs=[value])
        return not any(ways := self.ways("Reshape")) or not all(any(self._faults(node, w, rank_of(node))) for w in ways)

    def beyond_the_opset(self, node: Node) -> str | None:
        if not self.max_opset or self.opset <= self.max_opset:
            return None
        try:
            respelled(node, self.opset, self.max_opset)
        except InexpressibleError as error:
            return str(error)
        return None

    def _faults(self, node: Node, terms: Terms, rank: int) -> Iterator[str]:
        schema, first = None if node.domain else schema_of(node.op_type, self.opset), node.input(0)
        names = [formal.name for formal in schema.inputs] if schema else []
        for key, wanted in terms.items():
            if (key == "max_rank" and rank > wanted) or (key == "min_rank" and 0 < rank < wanted):
                yield f"the target does not take it at rank {rank}"
            elif key == "max_inputs" and any(node.inputs[wanted:]):
                yield f"the target takes it with {wanted} inputs at most"
            elif key == "max_outputs" and any(node.outputs[wanted:]):
                yield f"the target takes it with {wanted} result{'s' * (wanted > 1)} at most"
            elif key == "min_weight_rank" and (w := node.input(1)) and not w.varies and len(w.shape or ()) < wanted:
                yield f"the target does not take it at rank {rank} with a weight of rank {len(w.shape or ())}"
            elif key == "types" and first and first.dtype and type_name(first) not in wanted:
                yield f"the target does not take it on {type_name(first)}"
            elif key == "constant":
                fed = (name for name, value in zip(names, node.inputs, strict=False) if value and value.varies)
                yield from (f"the target takes it only with a constant `{name}`" for name in fed if name in wanted)
            elif key == "floats":
                others = (name for name, v in zip(names, node.inputs, strict=False) if v and v.dtype not in FLOATS)
                yield from (f"the target takes `{name}` only as floats" for name in others if name in wanted)
            elif key == "last_axis" and wanted and first and first.shape:
                if _setting(node, "axis", schema) not in (-1, len(first.shape) - 1):
                    yield "the target takes it only on the last axis"
            elif key == "not_negative":
                pairs = zip(names, node.inputs, strict=False)
                fed = (name for name, value in pairs if name in wanted and _may_be_below_0(value))
                yield from (f"the target gets it wrong where `{name}` is negative" for name in fed)
            elif key == "within" and not _stays_within(node, *wanted):
                yield f"the target gets it wrong outside [{wanted[0]:g}, {wanted[1]:g}]"
            elif key == "factors" and factor_beyond(node, *wanted):
                yield "its factor is beyond the target's numbers"
            elif key == "min_opset" and self.opset < wanted:
                yield f"the target gets it wrong below opset {wanted}"
            elif key == "told_by_sizes" and wanted and not is_told_by_sizes(node, self.opset):
                yield "the target works its scales out from the sizes, and gets other pixels"
            elif key not in TERMS and not _is_among(given := _setting(node, key, schema), wanted):
                yield f"the target does not take it with {key} = {given}"


def _may_be_below_0(value: Value | None) -> bool:
    """A converter counts constant indices from the front by itself."""
    return bool(value and value.varies and bounds_of(value).least < 0)


def _stays_within(node: Node, least: float, most: float) -> bool:
    """A quantised node runs on other kernels."""
    bounds = bounds_of(node.input(0))
    return bool(node.fed_by("DequantizeLinear")) or (least <= bounds.least and bounds.most <= most)


def factor_beyond(node: Node, least: float, most: float) -> Value | None:
    """A Mul's or Div's one number, if it takes two between these bounds to make it. One yet further out is a mask."""
    for value in filter(None, node.inputs[not node.is_a("Mul") :]):
        if value.is_constant and value.dtype == onnx.TensorProto.FLOAT and set(value.shape or ()) <= {1}:
            size = abs(value.array().item())
            return value if least**2 <= size < least or most < size <= most**2 / 16 else None
    return None


def _is_among(given: Any, wanted: list[Any]) -> bool:
    """A model stores 0.2 as a float32, which is another number than a profile's 0.2."""
    stored = {float(np.float32(each)) if isinstance(each, float) else each for each in wanted}
    return given is None or set(given if isinstance(given, list) else [given]) <= stored


def rank_of(node: Node) -> int:
    return max((len(value.shape or ()) for value in _operands(node)), default=0)


def _operands(node: Node) -> Iterator[Value]:
    return filter(None, (*node.inputs, *node.outputs))


def type_name(value: Value) -> str:
    return type_names().get(value.dtype, "unknown")


@cache
def type_names() -> dict[int, str]:
    names = {int(dtype): name.lower() for name, dtype in onnx.TensorProto.DataType.items()}
    return names | {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}


def _setting(node: Node, name: str, schema: onnx.defs.OpSchema | None) -> Any:
    return node.attributes.get(name, defaults_of(schema).get(name) if schema else None)
