"""Makes a model of each stage's nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import onnx
from onnx import helper

from layoutopt.algebra.sizes import Size
from layoutopt.errors import UsageError
from layoutopt.graph.model import Graph, Node, Scope, Value, reads
from layoutopt.interface import ports
from layoutopt.shipping.placing import Flow


def stage_graphs(flow: Flow, groups: Sequence[Sequence[Node]]) -> Iterator[Graph]:
    """They share their nodes with the whole, so only write them."""
    main, declare = flow.graph.main, _Declarations(flow.graph.main)
    exported = [value for value, _ in main.outputs]
    settled = [value for value in exported if flow.data_behind([value]) != (value,)]
    for number, group in enumerate(groups, 1):
        later = {value for other in groups[number:] for node in other for value in flow.needs[node]}
        later.update(exported, flow.results if number < len(groups) else ())
        outputs = [value for node in group for value in node.outputs if value and value in later]
        outputs += settled if number == len(groups) else []
        nodes, read = set(group), set(outputs)
        for node in reversed(main.nodes):
            if node in nodes or (node not in flow.needs and not read.isdisjoint(node.outputs)):
                nodes.add(node)
                read.update(reads(node))
        fed = {value for value, _ in main.inputs}
        inputs = [
            value
            for value in dict.fromkeys(main.values())
            if value in read and (value in fed or (value.producer and value.producer not in nodes))
        ]
        scope = Scope(
            onnx.GraphProto(name=f"stage{number}"),
            inputs=list(map(declare, inputs)),
            outputs=list(map(declare, outputs)),
            initializers={value: data for value, data in main.initializers.items() if value in read},
            nodes=[node for node in main.nodes if node in nodes],
        )
        yield replace(flow.graph, main=scope)


class _Declarations:
    """A free size has one name in all stages, and shares it only with sizes that are proved equal."""

    def __init__(self, main: Scope) -> None:
        self._given = dict([*main.outputs, *main.inputs])
        self._names: dict[Size, str] = {}
        for value, info in main.inputs:
            for size, dim in zip(value.shape or (), ports.dims_of(value.name, info.type) or (), strict=False):
                if isinstance(dim, str) and not dim.startswith(ports.UNNAMED):
                    self._names[size] = dim
        taken = {dim.dim_param for info in self._given.values() for dim in info.type.tensor_type.shape.dim}
        self._new_names = (name for number in count(1) if (name := f"size{number}") not in taken)

    def __call__(self, value: Value) -> tuple[Value, onnx.ValueInfoProto]:
        if value in self._given:
            return value, self._given[value]
        if value.container:
            return value, helper.make_value_info(value.name, onnx.TypeProto.FromString(value.container))
        if not value.dtype:
            raise UsageError(
                f"the type of `{value.name}` is unknown, so no stage can end there; cut elsewhere with --at"
            )
        sizes = None if value.shape is None else [s if isinstance(s, int) else self._name(s) for s in value.shape]
        return value, helper.make_tensor_value_info(value.name, value.dtype, sizes)

    def _name(self, size: Size) -> str:
        if size not in self._names:
            self._names[size] = next(self._new_names)
        return self._names[size]
