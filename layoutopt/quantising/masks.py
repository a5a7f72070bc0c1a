"""Keeps an attention mask's "minus infinity" from setting the range of the scores that it is added to.

This is not exact, so it belongs to quantising alone: a masked score only has to lie far enough below all the others.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

Range = tuple[float, float]
Ranges = dict[str, Range]

_MASKING = -1000.0
"""A constant or an input that reaches this far down, on its way to a Softmax, is a mask."""
_MARGIN = 18.0
"""A thousand scores this far below the lowest real one weigh as much as one step of 16 bits."""
_MOVERS = "Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice Split Gather GatherND Trilu Identity Cast"
_CARRIERS = {"Add", "Mul", "Where", "Max", "Min", "Concat", "ScatterND", "ConstantOfShape", *_MOVERS.split()}


class Masks(NamedTuple):
    tensors: frozenset[str] = frozenset()
    """Those that hold masked values."""
    old: float = 0
    new: float = 0


def soften_masks(graph: onnx.GraphProto, ranges: Ranges) -> Masks:
    """Changes the masks in `graph`, and the `ranges` of all that they reach. What lies below a range saturates.

    The ranges follow from the graph, so they hold even if no sample had anything masked.
    """
    floats = {t.name: t for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT}
    flow = _Flow(graph, floats, ranges)
    scores = [n.input[0] for n in graph.node if n.op_type == "Softmax" and n.input[0] in flow.unmasked]
    if not scores:
        return Masks()
    depth = float(np.ceil(max(flow.unmasked[name][1] - flow.unmasked[name][0] for name in scores) + _MARGIN))
    masked, lowest = flow.upstream_of(scores), flow.lowest
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
        if node.op_type == "ConstantOfShape" and node.output[0] in masked:
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(np.array([-depth], np.float32)))
        if node.op_type == "Mul" and node.output[0] in masked:
            ranges.update({name: (0, 1) for name in node.input if name not in masked and name in ranges})
    for name in masked - floats.keys():
        low, high = flow.unmasked[name]
        is_last = all(reader.op_type == "Softmax" for reader in readers[name])
        ranges[name] = (low - (_MARGIN if is_last else depth), high)
    for name in sorted(masked & floats.keys()):
        old = numpy_helper.to_array(floats[name])
        softened = numpy_helper.from_array(np.where(old <= _MASKING, np.float32(-depth), old), f"{name}_softened")
        graph.initializer.append(softened)
        for reader in readers[name]:  # others keep the constant as it was
            if masked.intersection(reader.output):
                reader.input[:] = [softened.name if operand == name else operand for operand in reader.input]
    return Masks(frozenset(masked), min(lowest[name] for name in masked if name in lowest), -depth)


class _Flow:
    """Follows each very low number from its constant or input, and bounds the other values of what it reaches."""

    def __init__(self, graph: onnx.GraphProto, floats: dict[str, onnx.TensorProto], ranges: Ranges) -> None:
        self._floats, self._ranges = floats, ranges
        self._makers = {name: node for node in graph.node for name in node.output}
        self.unmasked: Ranges = {}
        self.lowest: dict[str, float] = {}
        for node in graph.node:
            if node.op_type not in _CARRIERS or node.domain:
                continue
            bounds = [bound for name in node.input if (bound := self._bounds(name))]
            if node.op_type == "ConstantOfShape" and node.attribute:
                self._note(node.output[0], numpy_helper.to_array(node.attribute[0].t))
            elif self.unmasked.keys() & set(node.input) and node.output[0] in ranges and self._carries(node):
                lows, highs = zip(*bounds, strict=True)
                bound = (sum(lows), sum(highs)) if node.op_type == "Add" else (min(lows), max(highs))
                self.unmasked.update(dict.fromkeys(node.output, bound))

    def upstream_of(self, names: list[str]) -> set[str]:
        found, waiting = set[str](), list(names)
        while waiting:
            if (name := waiting.pop()) in self.unmasked and name not in found:
                found.add(name)
                waiting += self._makers[name].input if name in self._makers else ()
        return found

    def _carries(self, node: onnx.NodeProto) -> bool:
        """A product may only switch a mask on and off. Any other factor would change how far down it lies."""
        if node.op_type != "Mul":
            return True
        factors = [name for name in node.input if name not in self.unmasked]
        return all({*(self._bounds(name) or ())} <= {0, 1} for name in factors)

    def _bounds(self, name: str) -> Range | None:
        """Of the values that are not masked. None for what is no float."""
        if name in self.unmasked:
            return self.unmasked[name]
        if name in self._floats:
            return self._note(name, numpy_helper.to_array(self._floats[name]))
        if name in self._ranges and name not in self._makers:
            return self._note(name, np.array(self._ranges[name]))
        return self._ranges.get(name)

    def _note(self, name: str, values: "np.ndarray") -> Range:
        others = values[values > _MASKING]
        bounds = float(others.min(initial=0)), float(others.max(initial=0))
        if (values <= _MASKING).any():
            self.unmasked[name], self.lowest[name] = bounds, float(values.min())
        return bounds
