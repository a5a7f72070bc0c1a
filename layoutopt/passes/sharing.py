"""Stores equal constants once, among those that the passes have made. The model's own stay as its author has them."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterator

from layoutopt.files import Weight
from layoutopt.graph.index import Index
from layoutopt.graph.model import Scope, Value
from layoutopt.passes.runner import Work


def share_constants(work: Work) -> None:
    """No shape changes, and no name is added."""
    for scope in work.graph.main.scopes():
        for first, *copies in _equal_constants(scope, work.index):
            for copy in copies:
                for node in work.index.readers.pop(copy, []):
                    node.inputs = [first if value is copy else value for value in node.inputs]
                    work.index.readers[first].append(node)
                del scope.initializers[copy]


def _equal_constants(scope: Scope, index: Index) -> Iterator[list[Value]]:
    """Two weights of the model are not read to learn that what was made of them differs too."""
    noted = {entry.value for note in scope.proto.quantization_annotation for entry in note.quant_parameter_tensor_names}
    ports = index.exported.union(value for value, _ in scope.inputs)
    alike: defaultdict[Hashable, list[tuple[Value, Weight]]] = defaultdict(list)
    for value in scope.initializers:
        if (weight := value.weight) and weight.is_new and value not in ports and value.name not in noted:
            alike[weight.dtype, weight.shape, weight.origin.name].append((value, weight))
    for group in (group for group in alike.values() if len(group) > 1):
        equal = defaultdict(list)
        for value, weight in group:
            if not _is_bias(value, index):
                equal[hashlib.sha256(weight.raw_bytes()).digest()].append(value)
        yield from equal.values()


def _is_bias(value: Value, index: Index) -> bool:
    """A quantiser scales each bias by its own node's input."""
    return any(
        node.op_type in ("Conv", "ConvTranspose", "Gemm") and node.input(2) is value for node in index.readers[value]
    )
