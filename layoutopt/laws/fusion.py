"""A GroupNorm as exporters spell it, which compilers run as one kernel."""

from contextlib import suppress
from typing import NamedTuple

from layoutopt.engine import Node, Value
from layoutopt.engine.proofs import known_shape, length, proven, rank, require
from layoutopt.graph.index import Index
from layoutopt.rules.signature import NotProvenError


class GroupNorm(NamedTuple):
    """As PyTorch exports it. Compilers fuse it only whole, and only on an image that is not itself reshaped."""

    image: Value
    nodes: list[Node]
    """Reshape, InstanceNormalization, Reshape and, as far as they are there, Mul and Add."""

    @property
    def is_whole(self) -> bool:
        return len(self.nodes) == 5


def group_norm_at(norm: Node, index: Index) -> GroupNorm:
    first, last = proven(norm.fed_by("Reshape")), proven(index.only_reader(norm.result))
    require(last.is_a("Reshape"), rank(norm.result) == 3, rank(last.result) > 2, known_shape(last.result))
    nodes, per_channel = [first, norm, last], (length(last.result, 1), *[1] * (rank(last.result) - 2))
    for op_type in ("Mul", "Add"):
        node = index.only_reader(nodes[-1].result)
        other = node.input(1) if node and node.is_a(op_type) else None
        if not (node and other and other.is_constant and other.shape in (per_channel, (1, *per_channel))):
            break
        nodes.append(node)
    return GroupNorm(first.operand(), nodes)


def in_group_norms(index: Index) -> set[Node]:
    nodes: set[Node] = set()
    for norm in index.nodes(["InstanceNormalization"]):
        with suppress(NotProvenError):
            nodes.update(group_norm_at(norm, index).nodes)
    return nodes


def is_in_a_group_norm(node: Node) -> bool:
    """Of a Mul or an Add."""
    reshape = (node.fed_by("Mul") or node).fed_by("Reshape")
    return bool(reshape and reshape.fed_by("InstanceNormalization"))
