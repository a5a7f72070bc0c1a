"""Holds the graph against the target's limits, and against what the rules know."""

from collections import Counter
from collections.abc import Hashable, Iterable
from difflib import get_close_matches

import onnx

from layoutopt import chips
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import standard_operator
from layoutopt.engine.forms import Limits
from layoutopt.errors import UsageError
from layoutopt.files.protos import nested_nodes
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.laws.gelu import is_usual_gelu
from layoutopt.passes.runner import Work
from layoutopt.report.nodes import Refusal, by_kind, place_of, sized_by_data
from layoutopt.report.reasons import title_of
from layoutopt.report.wording import some_of
from layoutopt.rules.registry import NEWEST_OPSET, OLDEST_OPSET, signatures
from layoutopt.shapes.dependence import behind_data_sizes, draws
from layoutopt.targets.target import Target


def count_forbidden(graph: Graph, target: Target) -> Counter[str]:
    nodes = graph.main.all_nodes() if target.forbidden else ()
    return Counter(node.op_type for node in nodes if node.op_type in target.forbidden and not node.domain)


def refuse_forbidden(work: Work) -> None:
    if needed := ", ".join(sorted(count_forbidden(work.graph, work.options.target) - work.forbidden_before)):
        raise UsageError(f"the form asked for takes {needed}, which the target forbids; allow it in the profile")


def refusal(node: Node, limits: Limits) -> str | None:
    """A channels-last call counts as its operator."""
    return limits.support.refusal((node.domain == CHANNELS_LAST and standard_operator(node)) or node)


def is_fused(node: Node, work: Work) -> bool:
    """Whether it is part of an operator that the target takes, and that its runtime recognises."""
    target = work.options.target
    if node in work.limits.kept:
        return bool(chips.part(target.chip, "groups").takes(node, work.index))
    takes_gelu = node.is_a("Erf") and "Erf" not in target.forbidden and target.operators.get("Gelu")
    return bool(takes_gelu) and is_usual_gelu(node, work.index)


def note_breaches(work: Work) -> None:
    """Names each node that could not be brought within the target's limits."""
    target, nodes = work.options.target, list(work.graph.main.all_nodes())
    picky = [] if target.kernel_costs else [node for node in nodes if node.is_a(*target.last_axis)]
    if culprits := ", ".join(title_of(node) for node in picky if _is_off_the_last_axis(node, work)):
        work.tally.note(f"the result breaks the target's limits with an operator off the last axis: {culprits}")
    behind = behind_data_sizes(work.graph) if target.fixed_sizes else {}
    distinct = [node for node in _without_repeats(work.graph.main.nodes) if node in behind] if behind else []
    work.tally.refused = [sized_by_data(node, behind[node]) for node in distinct] + [
        Refusal(**vars(place_of(node)), reason=reason, advice="no exact form is known; replace it in the model's code")
        for node in nodes
        if node not in behind and (reason := refusal(node, work.limits)) and not is_fused(node, work)
    ]
    for group in () if target.check_with else by_kind(work.tally.refused):  # there the summary leads with them
        work.tally.note(f"the result breaks a limit, as {group[0].reason}: {some_of(list(map(str, group)))}")
    if not work.options.survey:  # a search tries sites that its other switches may do away with
        _note_idle_sites(work)


def _without_repeats(nodes: list[Node]) -> Iterable[Node]:
    """A runtime merges the nodes that compute the same before it places any."""
    first: dict[Hashable, Node] = {}
    same: dict[Value | None, Value | None] = {}

    def identity(value: Value | None) -> Hashable:
        numbers = value.numbers if value else None
        return same.get(value, value) if numbers is None else (numbers.dtype, numbers.shape, numbers.tobytes())

    for node in nodes:
        work = node.op_type, node.domain, node.attributes.key, len(node.outputs), *map(identity, node.inputs)
        kept = first.setdefault(node if node.bodies or draws(node) else work, node)
        same.update(zip(node.outputs, kept.outputs, strict=True))
    return first.values()


def _note_idle_sites(work: Work) -> None:
    """A profile may serve several models, so this is no error."""
    found = sorted({site.key for site in work.tally.sites.values()})
    for key in sorted(work.options.target.sites.keys() - found):
        alike = [other for other in found if other.split()[0] == key.split()[0]]
        nearest = "".join(f"; the nearest is `{other}`" for other in get_close_matches(key, alike, n=1, cutoff=0))
        work.tally.note(f"the profile's site `{key}` matches nothing in this model{nearest}")


def note_obstacles(work: Work) -> None:
    graph, target, notes = work.graph, work.options.target, work.tally.notes
    work.forbidden_before = count_forbidden(graph, target)
    hidden = [f.name for f in graph.functions if f.domain != CHANNELS_LAST and _holds(f, target.channels_last)]
    if hidden and not target.inline:
        notes.append(f"operators inside the function `{hidden[0]}` stay channels-first; --inline opens it")
    if 0 < graph.opset < OLDEST_OPSET:
        notes.append(
            f"opset {graph.opset} is older than {OLDEST_OPSET}, so no layout was changed; convert the model first"
        )
    if (installed := onnx.defs.onnx_opset_version()) < min(graph.opset, NEWEST_OPSET):
        notes.append(
            f"onnx {onnx.__version__} knows opsets up to {installed}; upgrade onnx, and more Transposes may go"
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
