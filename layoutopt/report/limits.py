"""Notes on where the input already breaks a limit of the target, or is beyond what the rules know."""

import onnx

from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph, Node
from layoutopt.rules.registry import NEWEST_OPSET, OLDEST_OPSET, signatures
from layoutopt.targets.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.targets.target import Target


def broken_limits(graph: Graph, target: Target) -> list[str]:
    nodes, notes = list(graph.main.all_nodes()), []

    def note(culprits: list[Node], what: str) -> None:
        if culprits:
            others = f" and {len(culprits) - 1} more" if len(culprits) > 1 else ""
            notes.append(f"the input already breaks the target's limits: {what} ({culprits[0].title}{others})")

    if limit := target.max_rank:
        too_high = [node for node in nodes if any(v and len(v.shape or ()) > limit for v in node.inputs + node.outputs)]
        note(too_high, f"tensors of rank above {limit}")
    note([node for node in nodes if node.op_type in target.forbidden], "forbidden operators")
    picky = [node for node in nodes if node.op_type in target.last_axis]
    note([node for node in picky if _is_off_the_last_axis(node, graph.opset)], "operators off the last axis")
    hidden = [f.name for f in graph.functions if f.domain != CHANNELS_LAST and _holds(f, target.channels_last)]
    if hidden and not target.inline:
        notes.append(f"operators inside the function `{hidden[0]}` stay channels-first; --inline opens it")
    if 0 < graph.opset < OLDEST_OPSET:
        notes.append(
            f"opset {graph.opset} is older than {OLDEST_OPSET}, so no layout was changed; convert the model first"
        )
    if graph.opset > NEWEST_OPSET:
        notes.append(
            f"opset {graph.opset} is newer than {NEWEST_OPSET}; operators known to have changed were left alone"
        )
    return notes


def _holds(function: onnx.FunctionProto, op_types: frozenset[str]) -> bool:
    return any(node.op_type in op_types and not node.domain for node in nested_nodes(function.node))


def _is_off_the_last_axis(node: Node, opset: int) -> bool:
    return any(not (way.inputs[0] or "").endswith("".join(sorted(way.works_on))) for way in signatures(node, opset)[:1])
