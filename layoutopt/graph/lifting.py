"""Puts composite nodes in the place of the groups that they stand for, until that is undone."""

from collections.abc import Sequence

from layoutopt.graph.model import Node
from layoutopt.graph.tidying import in_running_order


class Lifting:
    def __init__(self, composites: Sequence[Node]) -> None:
        """No node may be a member of two."""
        self.composites = composites
        self._nodes = {composite.scope: composite.scope.nodes for composite in composites}
        replacements: dict[Node, Node | None] = {}
        for composite in composites:
            replacements |= dict.fromkeys(composite.members) | {composite.members[-1]: composite}
            _claim_outputs(composite)
        for scope, nodes in self._nodes.items():
            scope.nodes = [new for node in nodes if (new := replacements.get(node, node))]
            scope.nodes = in_running_order(scope)

    def undo(self) -> None:
        for scope, nodes in self._nodes.items():
            scope.nodes = nodes
        for composite in self.composites:
            for member in composite.members:
                _claim_outputs(member)


def _claim_outputs(node: Node) -> None:
    for value in filter(None, node.outputs):
        value.producer = node
