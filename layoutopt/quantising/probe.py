"""One model that runs the float and the quantised graph side by side, and gives a few sums for each layer.

Each quantised layer also runs a second time, on the float graph's values. That tells its own loss from the rest.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import onnx
from onnx import helper

from layoutopt.files.protos import subgraphs

_QUANTISED, _ALONE = "layoutopt:quantised:", "layoutopt:alone:"
_SIZED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Unique", "Compress", "If", "Loop"}
"""Behind these, the two graphs' tensors may differ in shape."""


class Sums(NamedTuple):
    """Of squares. The probe has these outputs for each layer."""

    signal: float
    noise: float
    own_noise: float
    steps: float
    """The mean square of what storing the exact result changes, in steps of its scale. Rounding gives 1/4 at most."""


class _Pair(NamedTuple):
    tensor: str
    """Its name in the float graph."""
    quantise: onnx.NodeProto
    dequantise: onnx.NodeProto


class Probe:
    """Turns `exact` into the probe. `layers` are the tensors that it compares, each with the operator that makes it."""

    def __init__(self, exact: onnx.ModelProto, quantised: onnx.ModelProto, skipped: Collection[str]) -> None:
        self.layers: list[tuple[str, str]] = []
        self._graph = graph = exact.graph
        floats = onnx.GraphProto(node=graph.node).node
        self._waiting, self._unmade = iter(floats), {name for node in floats for name in node.output if name}
        self._shared = {info.name for info in quantised.graph.input} | {""}
        self._exact = self._unmade | self._shared
        self._makers = {name: node for node in quantised.graph.node for name in node.output}
        self._stored: dict[str, str] = {}
        """For what a quantised layer reads, the exact values as they would be stored."""
        unsized, scales = set[str](), set[str]()
        for node in floats:
            if node.op_type in _SIZED_BY_VALUES or unsized.intersection(node.input):
                unsized.update(node.output)
        for field in ("node", "output", "value_info", "input"):
            graph.ClearField(field)
        graph.input.extend(quantised.graph.input)
        del exact.opset_import[:]
        exact.opset_import.extend(quantised.opset_import)
        for tensor in quantised.graph.initializer:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = _QUANTISED + tensor.name
        outputs = {info.name for info in quantised.graph.output}
        for node in quantised.graph.node:
            graph.node.append(node)
            self._rename(graph.node[-1])
            if node.op_type == "DequantizeLinear" and (first := self._makers.get(node.input[0])):
                if first.op_type != "QuantizeLinear" or not self._exact & {first.input[0], node.output[0]}:
                    continue  # a weight, or a change of width
                pair = _Pair(node.output[0] if node.output[0] in outputs else first.input[0], first, node)
                self._stored[node.output[0]] = self._round_trip(pair, self._made(pair.tensor))
                # What only moves data keeps its operand's scale, and loses nothing.
                if node.input[1] not in scales and pair.tensor not in skipped and pair.tensor not in unsized:
                    self._compare(pair)
                scales.add(node.input[1])

    def _compare(self, pair: _Pair) -> None:
        exact, maker = pair.tensor, self._makers.get(pair.quantise.input[0])
        stored = alone = self._stored[pair.dequantise.output[0]]
        if maker and not any(subgraphs(maker)):
            operands = [self._stored.get(name) or self._made(name) for name in maker.input]
            results = [name and f"{_ALONE}{len(self._graph.node)}:{name}" for name in maker.output]
            copy = self._graph.node.add(op_type=maker.op_type, domain=maker.domain, input=operands, output=results)
            copy.attribute.extend(maker.attribute)
            alone = self._round_trip(pair, results[[*maker.output].index(pair.quantise.input[0])])
        noises = (self._add("Sub", other, exact) for other in (_QUANTISED + pair.dequantise.output[0], alone))
        sums = [self._add("ReduceSumSquare", tensor, keepdims=0) for tensor in (exact, *noises)]
        steps = self._add("Div", self._add("Sub", stored, exact), _QUANTISED + pair.quantise.input[1])
        sums.append(self._add("ReduceMean", self._add("Mul", steps, steps), keepdims=0))
        self._graph.output.extend(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in sums)
        self.layers.append((exact, maker.op_type if maker else "input"))

    def _made(self, name: str) -> str:
        """The float graph goes only as far as it is needed, so that few tensors are alive at a time."""
        while name in self._unmade:
            node = next(self._waiting)
            self._graph.node.append(node)
            self._unmade.difference_update(node.output)
        return name if name in self._exact else _QUANTISED + name

    def _round_trip(self, pair: _Pair, tensor: str) -> str:
        for node in (pair.quantise, pair.dequantise):
            tensor = self._add(node.op_type, tensor, *(_QUANTISED + n for n in node.input[1:]), domain=node.domain)
        return tensor

    def _add(self, op_type: str, *operands: str, **attributes: Any) -> str:
        result = f"{_ALONE}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(op_type, operands, [result], **attributes))
        return result

    def _rename(self, node: onnx.NodeProto) -> None:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = map(self._renamed, [*names])
        for body in subgraphs(node):
            del body.value_info[:]
            declared: list[Any] = [*body.input, *body.output, *body.initializer]
            for named in declared:
                named.name = self._renamed(named.name)
            for inner in body.node:
                self._rename(inner)

    def _renamed(self, name: str) -> str:
        return name if name in self._shared else _QUANTISED + name
