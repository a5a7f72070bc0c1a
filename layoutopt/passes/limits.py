"""Holds the graph against the target's limits, and against what the rules know."""

from collections import Counter

import onnx

from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.errors import UsageError
from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph, Node
from layoutopt.passes.runner import Work
from layoutopt.rules.registry import NEWEST_OPSET, OLDEST_OPSET, signatures
from layoutopt.targets.target import Target


def count_forbidden(graph: Graph, target: Target) -> Counter[str]:
    nodes = graph.main.all_nodes() if target.forbidden else ()
    return Counter(node.op_type for node in nodes if node.op_type in target.forbidden and not node.domain)


def refuse_forbidden(work: Work) -> None:
    if needed := ", ".join(sorted(count_forbidden(work.graph, work.options.target) - work.forbidden_before)):
        raise UsageError(f"the form asked for takes {needed}, which the target forbids; allow it in the profile")


def note_limits(work: Work) -> None:
    graph, target, notes = work.graph, work.options.target, work.tally.notes
    nodes, work.forbidden_before = list(graph.main.all_nodes()), count_forbidden(graph, target)

    def note(culprits: list[Node], what: str) -> None:
        if culprits:
            others = f" and {len(culprits) - 1} more" if len(culprits) > 1 else ""
            notes.append(f"the input already breaks the target's limits: {what} ({culprits[0].title}{others})")

    if limit := target.max_rank:
        too_high = [node for node in nodes if any(v and len(v.shape or ()) > limit for v in node.inputs + node.outputs)]
        note(too_high, f"tensors of rank above {limit}")
    note([node for node in nodes if node.op_type in target.forbidden], "forbidden operators")
    picky = [node for node in nodes if node.op_type in target.last_axis and not target.kernel_costs]
    note([node for node in picky if _is_off_the_last_axis(node, work)], "operators off the last axis")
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


def _holds(function: onnx.FunctionProto, op_types: frozenset[str]) -> bool:
    return any(node.op_type in op_types and not node.domain for node in nested_nodes(function.node))


def _is_off_the_last_axis(node: Node, work: Work) -> bool:
    own = signatures(node, work.graph.opset, work.options.rules)[:1]
    return any(not (way.inputs[0] or "").endswith("".join(sorted(way.works_on))) for way in own)
