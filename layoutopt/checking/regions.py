"""Keeps nodes on the CPU, in float32. No chip takes the body of a Loop, so they go into a Loop of one trip."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper

from layoutopt.checking.editing import Edition
from layoutopt.graph.cutting import declared
from layoutopt.graph.model import Graph, Node, Scope, Value, reads


def kept_on_cpu(graph: Graph, nodes: Collection[Node]) -> Graph:
    edition, stages = Edition(graph), _stages(graph, set(nodes))
    wanted_later = {value for value, _ in graph.main.outputs}
    for members in stages.values():
        made = {value for node in members for value in node.outputs}
        wanted_later.update(value for node in members for value in reads(node) if value not in made)
    for stage, members in sorted(stages.items()):
        edition.scope.nodes += [_loop(edition, members, wanted_later)] if stage % 2 else members
    return edition.finished()


def _stages(graph: Graph, on_cpu: set[Node]) -> dict[int, list[Node]]:
    """The even ones are the chip's. Each node comes as early as it can, so there are as few changes as can be."""
    ready: dict[Value | None, int] = {}
    stages = defaultdict(list)
    for node in graph.main.nodes:
        stage = max((ready.get(value, 0) for value in reads(node)), default=0)
        stage += stage % 2 != (node in on_cpu)
        ready |= dict.fromkeys(node.outputs, stage)
        stages[stage].append(node)
    return stages


def _loop(edition: Edition, members: list[Node], wanted_later: set[Value]) -> Node:
    """Its results are carried values. A scanned one would have an axis more, and the chip would take that off."""
    body = Scope(onnx.GraphProto(name="float32_on_the_cpu"), edition.scope, is_loop=True)
    inner = {value: edition.like(value, "on_cpu") for node in members for value in node.outputs if value}
    results = [value for value in inner if value in wanted_later]

    def inside(values: list[Value | None]) -> list[Value | None]:
        return [value and inner.get(value, value) for value in values]

    def port(name: str, dtype: int, shape: tuple[()] | None = ()) -> Value:
        return Value(edition.name(name), body, None, dtype, shape)

    trip, going, goes_on = port("trip", TensorProto.INT64), *(port("going", TensorProto.BOOL) for _ in range(2))
    unused = [port("unused", value.dtype, None) for value in results]
    # A provider overlooks what a body reads from outside: it drops such weights, and groups nodes into cycles.
    outer = dict.fromkeys(value for node in members for value in reads(node) if value not in inner)
    read = [value for value in outer if not value.weight]
    for value in outer:
        inner[value] = own = edition.like(value, "on_cpu")
        if value.weight:
            own.scope, own.weight, body.initializers[own] = body, value.weight, value.weight
    copies = [edition.like(value, "carried") for value in read]
    body.inputs = list(map(declared, [trip, going, *unused, *(inner[value] for value in read)]))
    body.nodes = [replace(node, inputs=inside(node.inputs), outputs=inside(node.outputs)) for node in members]
    for old, new in zip([going, *inside([*read])], [goes_on, *copies], strict=True):
        body.nodes.append(Node("Identity", [old], body, outputs=[new]))
    body.outputs = list(map(declared, [goes_on, *(inner[value] for value in results), *copies]))
    # ONNX infers no shape for what a Loop carries, and a chip takes no reader of a tensor that has none.
    edition.graph.annotations |= {value.name: declared(value)[1] for value in results}
    starts = [helper.tensor_dtype_to_np_dtype(value.dtype).type(0) for value in results]
    inputs = [edition.constant(start, "layoutopt_loop") for start in (np.int64(1), np.True_, *starts)]
    proto = helper.make_node("Loop", [], [], body=body.proto)
    name, origins = edition.name("float32_on_the_cpu"), members[0].origins
    outputs = [*results, *(edition.like(value, "unused") for value in read)]
    loop = Node("Loop", [*inputs, *read], edition.scope, name=name, outputs=[*outputs], proto=proto, origins=origins)
    return replace(loop, bodies=(("body", body),))
