"""Makes copies of two models that onnxruntime accepts, and that draw the same random numbers."""

import heapq
import zlib
from collections import defaultdict
from collections.abc import Iterable

import onnx

from layoutopt.files.protos import all_nodes, nested_nodes, subgraphs
from layoutopt.files.source import Source
from layoutopt.interface import ports
from layoutopt.verification.running import legacy, versions
from layoutopt.verification.running.program import Program, reads

_RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}
)
_EXACT_IN_FLOAT32 = 2**24  # the `seed` attribute is a float


def prepare_pair(a: Source, b: Source, seed: int) -> tuple[Program, Program]:
    draws = [[node for node in all_nodes(source.proto) if is_random(node)] for source in (a, b)]
    shared = {node.output[0] for node in draws[0]} & {node.output[0] for node in draws[1]}
    return _prepare(a, seed, shared), _prepare(b, seed, shared)


def _prepare(source: Source, seed: int, shared_draws: set[str]) -> Program:
    model, graph = source.proto, source.proto.graph
    header = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    versions.make_loadable(header)
    nodes = onnx.GraphProto(node=_in_order(graph.node)).node
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    if (opset := versions.standard_opset(model)) < legacy.OLDEST_OPSET:
        legacy.modernise(nodes, opset, initializers)
    given_names = _rename(nodes)
    for function in header.functions:
        function.ClearField("value_info")
        _tidy(function)
    everything = list(nested_nodes([*nodes, *(node for function in header.functions for node in function.node)]))
    for node in everything:
        if node.domain == "ai.onnx":
            node.domain = ""
    for body in [body for node in nodes for body in subgraphs(node)]:
        _tidy(body)
    draws = [node for node in nested_nodes([*nodes, *(n for f in header.functions for n in f.node)]) if is_random(node)]
    seed_draws(draws, seed, shared_draws)
    return Program(
        header=header,
        nodes=list(nodes),
        inputs=ports.declared_inputs(model),
        outputs={value.name: value.type for value in graph.output},
        initializers=initializers,
        sparse_initializers={sparse.values.name: sparse for sparse in graph.sparse_initializer},
        folder=source.folder,
        given_names=given_names,
        is_random=bool(draws),
    )


def _in_order(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Producers first, and otherwise as given. Nodes on a cycle go last, for onnxruntime to refuse."""
    given = list(nodes)
    made = {name for node in given for name in node.output}
    missing = [set(reads(node)) & made for node in given]
    waiting = defaultdict(list)
    for index, names in enumerate(missing):
        for name in names:
            waiting[name].append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    ordered = []
    while ready:
        ordered.append(given[heapq.heappop(ready)])
        for name in ordered[-1].output:
            for index in waiting.pop(name, ()):
                missing[index].remove(name)
                if not missing[index]:
                    heapq.heappush(ready, index)
    return ordered + [node for node, names in zip(given, missing, strict=True) if names]


def _rename(nodes: Iterable[onnx.NodeProto]) -> dict[str, str]:
    """Names that are unique, and easy to find in onnxruntime's messages."""
    given_names = {}
    for index, node in enumerate(nodes):
        given_names[f"<node {index}>"] = node.name
        node.name = f"<node {index}>"
    return given_names


def _tidy(body: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Order the nodes, and drop the names and shapes that may be repeated or stale."""
    ordered = onnx.GraphProto(node=_in_order(body.node))
    del body.node[:]
    body.node.extend(ordered.node)
    if isinstance(body, onnx.GraphProto):
        body.ClearField("value_info")
        for value in body.output:
            forget_shape(value.type)
        for value in body.input:
            forget_free_sizes(value.type)
    for node in body.node:
        node.ClearField("name")
        for inner in subgraphs(node):
            _tidy(inner)


def forget_shape(kind: onnx.TypeProto) -> None:
    if ports.tensor_type(kind).HasField("shape"):
        ports.tensor_type(kind).ClearField("shape")


def forget_free_sizes(kind: onnx.TypeProto) -> None:
    """onnxruntime would take -1 at its word, and share buffers between all sizes that are called `?`."""
    for dim in ports.tensor_type(kind).shape.dim:
        if not ports.is_fixed(dim):
            dim.Clear()


def is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2
    return node.domain in ("", "ai.onnx") and bool(node.output) and (node.op_type in _RANDOM or may_train)


def seed_draws(draws: list[onnx.NodeProto], seed: int, shared: set[str]) -> None:
    """A draw is known by its output's name if both models use that, and otherwise by its turn."""
    turn = 0
    for node in draws:
        key = node.output[0]
        if key not in shared:
            key, turn = str(turn), turn + 1
        if all(attribute.name != "seed" for attribute in node.attribute):
            number = zlib.crc32(f"{seed} {key}".encode()) % _EXACT_IN_FLOAT32
            node.attribute.append(
                onnx.helper.make_attribute("seed", number if node.op_type == "Dropout" else float(number))
            )
