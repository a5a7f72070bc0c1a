"""Imitates a chip's numbers on the CPU. That is far quicker than an emulator, and each rounding can be switched off."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from layoutopt.checking.editing import Edition, for_the_chip
from layoutopt.files import Source
from layoutopt.graph.cutting import declared
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.writing import write
from layoutopt.interface.ports import Values
from layoutopt.report.faults import Cause
from layoutopt.runtimes.noise import snr
from layoutopt.runtimes.protocol import Floats
from layoutopt.runtimes.reference import ReferenceChild, RunError

_FLOAT32 = np.finfo(np.float32)
_MANY_WEIGHTS = 1 << 16
_READ_SIZES = ("Resize", "Upsample", "Range")
"""Their constants say how large the result is, and are never rounded."""


class Edge(NamedTuple):
    """A tensor on its way to one reader, or out of the model. It keeps its bits only if both ends are on the CPU."""

    value: Value
    reader: Node | None


class Imitation:
    """Raises RunError if onnxruntime does not run the model."""

    def __init__(self, model: "_Rounding", source: Source, floats: Floats, child: ReferenceChild) -> None:
        self.edges = list(model.knobs)
        self.peaks = dict.fromkeys(model.gauged, 0.0)
        """Each tensor's largest magnitude in the exact runs so far."""
        self._model, self._source, self._child, self._session = model, source, child, child.load(source)
        self._floats = floats

    def exact(self, feeds: Values) -> list[Any]:
        outputs = self._run(feeds, self.edges)
        for value, peak in zip(self._model.gauged, outputs[self._model.outputs :], strict=True):
            self.peaks[value] = max(self.peaks[value], math.inf if np.isnan(peak) else float(peak))
        return outputs[: self._model.outputs]

    def snr(
        self, feeds: Values, exact: Sequence[Any], spared: Collection[Edge] = (), but: Cause | None = None
    ) -> float:
        """The `spared` edges are not rounded, `but` in that one way."""
        try:
            return snr(exact, self._run(feeds, spared, but)[: len(exact)])
        except RunError:  # as when an index is rounded out of its range
            return -math.inf

    def _run(self, feeds: Values, spared: Collection[Edge], but: Cause | None = None) -> list[Any]:
        if self._session.is_lost:
            self._session = self._child.load(self._source)
        rounded, other, chosen = self._settings(*Cause), self._settings(but), set(spared)
        knobs = self._model.knobs.items()
        settings = (zip(names, other if edge in chosen else rounded, strict=True) for edge, names in knobs)
        return self._session.run({**feeds, **{name: number for each in settings for name, number in each}})

    def _settings(self, *ways: Cause | None) -> list[Any]:
        floats = self._floats
        largest = floats.largest if Cause.OVERFLOW in ways else _FLOAT32.max
        splitter = 2 ** (_FLOAT32.nmant + 1 - floats.bits) + 1 if Cause.DIGITS in ways else 0
        offset = 1.5 * 2**_FLOAT32.nmant * floats.smallest if Cause.UNDERFLOW in ways else 0
        return [np.array(number, np.float32) for number in (-largest, largest, splitter, offset)]


@contextmanager
def imitating(graph: Graph, floats: Floats) -> Iterator[Imitation]:
    model = _Rounding(graph, floats)
    with write(model.edition.graph).as_source() as source, closing(ReferenceChild()) as child:
        yield Imitation(model, source, floats, child)


class _Rounding:
    """The graph with rounding on each edge. Further inputs set that, and further outputs give each tensor's peak."""

    def __init__(self, graph: Graph, floats: Floats) -> None:
        self.edition, self.outputs, self._floats = Edition(graph), len(graph.main.outputs), floats
        self.knobs: dict[Edge, list[str]] = {}
        scope, on_chip = self.edition.scope, set(for_the_chip(graph))
        for node in graph.main.nodes:
            read = dict.fromkeys(filter(None, node.inputs) if node in on_chip else ())
            rounded = {value: self._rounded(Edge(value, node)) for value in read}
            scope.nodes.append(replace(node, inputs=[v and rounded.get(v, v) for v in node.inputs]))
        made = {value for node in on_chip for value in node.outputs}
        leaving = {value: self._rounded(Edge(value, None)) for value, _ in scope.outputs if value in made}
        scope.outputs = [(leaving.get(value, value), info) for value, info in scope.outputs]
        self.gauged = list(dict.fromkeys(edge.value for edge in self.knobs))
        for value in self.gauged:
            peak = replace(self.edition.like(value, "peak"), shape=())
            scope.outputs.append(
                declared(self.edition.add("ReduceMax", [self._add("Abs", value)], peak, None, keepdims=0))
            )

    def _add(self, op_type: str, *inputs: Value) -> Value:
        return self.edition.add(op_type, inputs, Value(self.edition.name("rounding"), self.edition.scope), None)

    def _rounded(self, edge: Edge) -> Value:
        """By arithmetic, as onnxruntime may drop a Cast there and back."""
        if not self._may_suffer(edge):
            return edge.value
        scope, add = self.edition.scope, self._add
        knobs = [Value(self.edition.name("knob"), scope, None, TensorProto.FLOAT, ()) for _ in range(4)]
        scope.inputs += map(declared, knobs)
        self.knobs[edge] = [knob.name for knob in knobs]
        low, high, splitter, offset = knobs
        clipped = add("Min", add("Max", edge.value, low), high)
        large = add("Mul", clipped, splitter)
        short = add("Sub", large, add("Sub", large, clipped))  # Veltkamp's splitting
        return add("Sub", add("Add", short, offset), offset)

    def _may_suffer(self, edge: Edge) -> bool:
        value = edge.value
        if value.dtype != TensorProto.FLOAT or value.container or 0 in (value.shape or ()):
            return False
        if value.weight and value.weight.size > _MANY_WEIGHTS:  # To round these in each run would take the most time.
            normal = self._floats.smallest * 2**self._floats.bits
            return not 16 * normal < np.abs(value.array()).max() < self._floats.largest
        return not (edge.reader and edge.reader.is_a(*_READ_SIZES) and not value.varies)
