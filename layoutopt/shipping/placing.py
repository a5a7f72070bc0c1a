"""Decides which stage each node belongs to.

Only nodes on data are placed. Constants and arithmetic on sizes are repeated in each stage that needs them, since a
size that came in as a number could not be fixed.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import networkx as nx

from layoutopt.algebra.sizes import product, sample
from layoutopt.errors import UsageError
from layoutopt.graph.dtypes import FLOATS, QUANTISED, sample_bytes
from layoutopt.graph.model import Graph, Node, Value, reads
from layoutopt.shapes.dependence import data_in, draws, sized_by_data

_SMALL_SHARE = 0.1
"""Of all products. So much may go to the CPU to save stages."""
_CHARGE, _AVOID = 1 << 20, 1 << 50
"""For each tensor between two stages, beside its bytes; and for one at which a cut does harm."""
_CONVS = ("Conv", "ConvInteger", "QLinearConv", "FusedConv", "DeformConv", "ConvTranspose")
_PRODUCTS = ("MatMul", "Gemm", "Einsum", "MatMulInteger", "QLinearMatMul", "MatMulNBits", "Attention", "LSTM", "GRU")


class Flow:
    """The nodes on data that the outputs need, in running order, each with the data that it needs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.sized = graph, sized_by_data(graph)
        self._behind: dict[Value, tuple[Value, ...]] = {value: (value,) for value in data_in(graph)}
        needs: dict[Node, tuple[Value, ...]] = {}
        for node in graph.main.nodes:
            results, needed = list(filter(None, node.outputs)), self.data_behind(reads(node))
            if any(value in self._behind for value in results):
                needs[node] = needed
            else:
                self._behind.update(dict.fromkeys(results, needed))
        self.results = self.data_behind(value for value, _ in graph.main.outputs)
        wanted = {value.producer for value in self.results}
        for node in reversed(needs):
            wanted.update(value.producer for value in (needs[node] if node in wanted else ()))
        self.needs = {node: values for node, values in needs.items() if node in wanted}
        self.starts = set(self.sized.values())
        self.on_cpu = {node for node in self.needs if node in self.starts or draws(node)}
        self.products = {node: count for node in self.needs if (count := _products(node))}

    def data_behind(self, values: Iterable[Value]) -> tuple[Value, ...]:
        return tuple(dict.fromkeys(data for value in values for data in self._behind.get(value, ())))

    def makers(self, node: Node) -> list[Node]:
        return [value.producer for value in self.needs[node] if value.producer]


def by_hand(flow: Flow, names: Sequence[str]) -> list[list[Node]]:
    """A stage ends with the tensors that are named. One that needs another of them ends a later stage."""
    made = {value.name: node for node in flow.needs for value in node.outputs if value}
    for name in names:
        if name not in made:
            nearest = "".join(f"; the nearest is `{other}`" for other in get_close_matches(name, list(made), n=1))
            raise UsageError(
                f"--at takes a tensor that the model computes from its inputs, and `{name}` is none{nearest}"
            )
    cuts, depth = {made[name] for name in names}, dict[Node, int]()
    for node in flow.needs:
        depth[node] = max((depth[maker] + (maker in cuts) for maker in flow.makers(node)), default=0)
    stages = _latest(flow, {node: depth[node] for node in cuts}, max(depth[node] for node in cuts) + 1)
    if len(groups := _grouped(flow, stages)) < 2:
        raise UsageError("nothing is computed behind the tensors of --at; name one inside the model")
    return groups


def by_sizes(flow: Flow) -> list[list[Node]]:
    """Stages of the NPU have even numbers, and those of the CPU odd ones."""
    if not flow.on_cpu:
        raise UsageError(
            "no size of this model depends on data, and nothing in it is random, so it needs no stages; "
            "optimise it with --fix-shapes, or cut it by hand with --at TENSOR"
        )
    on_cpu, allowance = set(flow.on_cpu), _SMALL_SHARE * sum(flow.products.values())
    while True:
        earliest = min((_earliest(flow, on_cpu, first) for first in (0, 1)), key=lambda way: len(_pinned(flow, way)))
        work = Counter[int]()
        for node in flow.products.keys() - on_cpu:
            work[earliest[node]] += flow.products[node]
        if not work:
            raise UsageError("the model has no Conv or product that an NPU could take; run it on the CPU as it is")
        least = min(sorted(work), key=work.__getitem__)
        if (allowance := allowance - work[least]) < 0:
            break
        on_cpu.update(node for node in flow.products if earliest[node] == least)
    pinned = {node: earliest[node] for node in (*on_cpu, *flow.products)}
    numbers = sorted(set(pinned.values()))
    latest, stages = _latest(flow, pinned, numbers[-1]), dict[Node, int]()
    for number in numbers:
        sure = {node for node in flow.needs if latest[node] <= number}.union(stages)
        free = {node for node in flow.needs if earliest[node] <= number} - sure
        stages = dict.fromkeys(sure | _before_the_cheapest_cut(flow, sure, free), number) | stages
    return _grouped(flow, stages)


def _pinned(flow: Flow, stages: Mapping[Node, int]) -> set[int]:
    return {stages[node] for node in (*flow.on_cpu, *flow.products)}


def _earliest(flow: Flow, on_cpu: set[Node], first: int) -> dict[Node, int]:
    stages: dict[Node, int] = {}
    for node in flow.needs:
        stage = max((stages[maker] for maker in flow.makers(node)), default=first)
        stages[node] = stage | 1 if node in on_cpu else stage + stage % 2 if node in flow.products else stage
    return stages


def _latest(flow: Flow, pinned: Mapping[Node, int], last: int) -> dict[Node, int]:
    stages = dict.fromkeys(flow.needs, last) | dict(pinned)
    for node in reversed(flow.needs):
        for maker in flow.makers(node):
            stages[maker] = min(stages[maker], stages[node])
    return stages


def _before_the_cheapest_cut(flow: Flow, sure: set[Node], free: set[Node]) -> set[Node]:
    """Which of the free nodes join the sure ones. An edge without a capacity cannot be cut."""

    def side(node: Node | None) -> Any:
        return node if node in free else "before" if node is None or node in sure else "behind"

    network: nx.DiGraph[Any] = nx.DiGraph()
    network.add_nodes_from(["before", "behind"])
    crossings = [(value, node) for node, values in flow.needs.items() for value in values]
    quantised = {value for value, node in crossings if node.is_a("QuantizeLinear")}
    for value, reader in [*((value, side(node)) for value, node in crossings), *((v, "behind") for v in flow.results)]:
        if (maker := side(value.producer)) != reader:
            network.add_edge(maker, value, capacity=_AVOID if value in quantised else _price(value))
            network.add_edges_from([(value, reader), (reader, maker)])
    return free & set(nx.minimum_cut(network, "before", "behind")[1][0])


def _price(value: Value) -> int:
    if value.shape is None or not value.dtype or (value.producer and value.producer.is_a("DequantizeLinear")):
        return _AVOID
    return sample_bytes(value) + _CHARGE * (1 if value.dtype in FLOATS | QUANTISED else 2)


def _grouped(flow: Flow, stages: Mapping[Node, int]) -> list[list[Node]]:
    return [[node for node in flow.needs if stages[node] == number] for number in sorted(set(stages.values()))]


def _products(node: Node) -> int:
    """Roughly, at the sample sizes. Only the shares matter."""
    inner = sum(_products(each) * body.runs for _, body in node.bodies for each in body.nodes)
    if node.op_type not in (*_CONVS, *_PRODUCTS) or not node.input(0) or not any(node.outputs):
        return inner
    x, y = node.operand().shape or (1,), next(filter(None, node.outputs)).shape or (1,)
    if node.op_type not in _CONVS:
        return max(1, sample(product(y) * x[-1]))
    weight = node.input(3 if node.op_type == "QLinearConv" else 1)
    taps = math.prod(map(sample, ((weight and weight.shape) or ())[1:]))
    return max(1, sample(product(x if node.op_type == "ConvTranspose" else y)) * taps)
