"""Finds the inputs and outputs that a user can only change together, and spells them as few patterns."""

import re
from collections.abc import Iterator

import networkx as nx
import onnx

from layoutopt.interface.layouts import matching
from layoutopt.interface.ports import declared_inputs

Port = tuple[str, str]
"""`input` or `output`, and a name."""

# The input that each output carries on, where that is not the first.
_CARRIED = {
    "Attention": {1: 4, 2: 5},
    "GroupQueryAttention": {1: 3, 2: 4},
    "MultiHeadAttention": {1: 6, 2: 7},
}
_KEEPERS = ("Cast", "Concat", "Identity", "ScatterElements", "ScatterND", "Slice", "TensorScatter", "Where")
_MOST_STEPS = 4


def changed_together(model: onnx.ModelProto, port: Port) -> set[Port]:
    """The port, the other end of its cache if it is one, and the same in the other layers."""
    caches = nx.Graph((("input", past), ("output", present)) for past, present in _caches(model))
    if port not in caches:
        return {port}
    layers = [other for other in caches if other[0] == port[0] and _pattern(other[1]) == _pattern(port[1])]
    return {end for layer in layers for end in nx.node_connected_component(caches, layer)}


def abbreviated(names: set[str], among: list[str]) -> list[str]:
    """With a `*` for the layer's number, where that matches nothing else."""
    spellings = {name: matching(_pattern(name), among) for name in sorted(names)}
    return list(
        dict.fromkeys(_pattern(n) if same[1:] and names.issuperset(same) else n for n, same in spellings.items())
    )


def _pattern(name: str) -> str:
    return re.sub(r"\d+", "*", name)


def _caches(model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    """Each input with an output that holds its data and more, and so comes back as that input in the next run."""
    inputs = declared_inputs(model)
    makers = {name: (node, slot) for node in model.graph.node for slot, name in enumerate(node.output)}
    for output in model.graph.output:
        names, is_updated = [output.name], False
        for _ in range(_MOST_STEPS):
            steps = [makers[name] for name in names if name in makers]
            is_updated |= any(node.op_type not in ("Cast", "Identity", "Slice") for node, _ in steps)
            names = [name for step in steps for name in _carried(*step)]
            pasts = {name for name in names if name in inputs and _is_alike(inputs[name], output.type)}
            if pasts and is_updated:
                yield min(pasts, key=names.index), output.name
                break


def _carried(node: onnx.NodeProto, slot: int) -> list[str]:
    if (source := _CARRIED.get(node.op_type, {}).get(slot)) is not None:
        return node.input[source : source + 1]
    return node.input[: None if node.op_type in ("Concat", "Where") else 1] if node.op_type in _KEEPERS else []


def _is_alike(past: onnx.TypeProto, present: onnx.TypeProto) -> bool:
    old, new = ([dim.dim_value for dim in kind.tensor_type.shape.dim] for kind in (past, present))
    return len(old) == len(new) and sum(a != b for a, b in zip(old, new, strict=True) if a and b) <= 1
