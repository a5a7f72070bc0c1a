"""The stages, in order: read, prepare, choose and rewrite until nothing is gained, finish."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx

from layoutopt import ops
from layoutopt.choice.plan import Plan, Strategy, choose
from layoutopt.errors import UsageError
from layoutopt.files import Source
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.reading import read
from layoutopt.graph.tidying import drop_unread, make_names_unique
from layoutopt.interface import Interface
from layoutopt.prepare import channels_last
from layoutopt.prepare.boundary import change_layouts, restore_names
from layoutopt.prepare.folding import fold_transposed_constants
from layoutopt.prepare.functions import inline
from layoutopt.report.figures import Figures, measure
from layoutopt.report.limits import broken_limits
from layoutopt.report.reasons import Remaining, Suspect, account_for, carry_over
from layoutopt.rewrite import rewrite
from layoutopt.shapes import infer
from layoutopt.targets.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)
MAX_ROUNDS = 16


@dataclass(frozen=True)
class Options:
    target: Target
    strategy: Strategy = "optimal"
    interface: Interface = field(default_factory=Interface)


@dataclass
class Outcome:
    graph: Graph
    before: Figures
    after: Figures
    optimal: bool
    remaining: list[Remaining]
    suspects: list[Suspect]
    """Inputs, outputs and unknown operators that a remaining Transpose is due to."""
    notes: list[str]


def run(source: Source, options: Options) -> Outcome:
    target = options.target
    graph = read_and_infer(source, options.interface.sample_shapes)
    before, notes = measure(graph), broken_limits(graph, target)
    may_be_our_output = _is_written_out(graph, options)
    if target.inline and graph.functions:
        graph = inline(graph, lambda function: not _is_ours(function))
        infer(graph)
    forbidden_before = _count_forbidden(graph, target)

    _prepare(graph, options)
    plan, optimal = _improve(graph, options, notes)
    graph = plan.network.graph
    restore_names(graph)
    make_names_unique(graph)
    remaining, suspects = account_for(plan)
    graph, wrappers = _finish(graph, target)

    if needed := ", ".join(sorted(_count_forbidden(graph, target) - forbidden_before)):
        raise UsageError(f"the form asked for takes {needed}, which the target forbids; allow it in the profile")
    after = measure(graph, wrappers)
    remaining = _largest_first([*remaining, *after.unexplained])
    outcome = Outcome(graph, before.figures, after.figures, optimal, remaining, suspects, notes)
    if may_be_our_output:
        return _as_it_came(source, options, outcome) or outcome
    return outcome


def _prepare(graph: Graph, options: Options) -> None:
    """Gives the graph the interface and the operators asked for, with whatever Transposes that takes."""
    spatial = channels_last.to_wrap(graph, options.target)
    if spatial or options.interface.changes_layouts:
        channels_last.wrap(graph, spatial)
        change_layouts(graph, options.interface)
        drop_unread(graph, constants_only=True)
        infer(graph)


def _is_written_out(graph: Graph, options: Options) -> bool:
    """Whether each channels-last operator already stands between its two Transposes, as the target wants."""
    if not options.target.inline or graph.functions or options.interface.changes_layouts:
        return False
    spatial = channels_last.to_wrap(graph, options.target)
    return bool(spatial and channels_last.existing_wrappers(graph, spatial))


def _as_it_came(source: Source, options: Options, outcome: Outcome) -> Outcome | None:
    """The outcome told of the original graph, if wrapping and unwrapping it again only renamed things."""
    if (outcome.after.transposes, outcome.after.bytes) != (outcome.before.transposes, outcome.before.bytes):
        return None
    graph = read_and_infer(source, options.interface.sample_shapes)
    wrappers = channels_last.existing_wrappers(graph, channels_last.to_wrap(graph, options.target))
    after = measure(graph, {transpose.result.name: operator for transpose, operator in wrappers.items()})
    others = carry_over(outcome.remaining, graph, wrappers)
    if others is None or after.figures.wrapper_transposes != outcome.after.wrapper_transposes:
        return None
    remaining = _largest_first([*others, *after.unexplained])
    return replace(outcome, graph=graph, after=after.figures, remaining=remaining)


def _largest_first(entries: list[Remaining]) -> list[Remaining]:
    return sorted(entries, key=lambda entry: -entry.bytes)


def read_and_infer(source: Source, samples: Mapping[str, Sequence[int]]) -> Graph:
    log.info("reading the graph")
    graph = read(source)
    graph.samples = samples
    infer(graph)
    drop_unread(graph, constants_only=True)
    make_names_unique(graph)
    return graph


def _improve(graph: Graph, options: Options, notes: list[str]) -> tuple[Plan, bool]:
    """The last plan, which gains nothing, and whether each plan was proved the best.

    A rewritten graph can offer candidates that the old one did not. Going on until it does not is what makes a second
    run change nothing.
    """
    optimal = True
    for rounds_left in reversed(range(MAX_ROUNDS)):
        if fold_transposed_constants(graph):
            infer(graph)
        log.info("choosing layouts")
        plan = choose(graph, options.target, options.strategy)
        optimal &= plan.optimal
        if plan.gain <= 0 or not rounds_left:
            break
        log.info("rewriting the graph")
        log.debug("%d nodes change their layout, which saves a cost of %d", len(plan.changes), plan.gain)
        rewritten = rewrite(plan)
        if needed := sorted(_count_forbidden(rewritten, options.target) - _count_forbidden(graph, options.target)):
            notes.append(f"more Transposes could go, but that takes {', '.join(needed)}, which the target forbids")
            break
        graph = rewritten
        infer(graph)
    return plan, optimal and plan.gain <= 0


def _count_forbidden(graph: Graph, target: Target) -> Counter[str]:
    nodes = graph.main.all_nodes() if target.forbidden else ()
    return Counter(node.op_type for node in nodes if node.op_type in target.forbidden and not node.domain)


def _finish(graph: Graph, target: Target) -> tuple[Graph, dict[str, Node]]:
    """Also returns the Transposes around inlined channels-last operators, by their result's name."""
    if not target.inline:
        channels_last.define(graph)
        return graph, {}
    wrappers = channels_last.unwrap(graph, may_quantise=target.forbidden.isdisjoint(channels_last.QUANTISERS))
    make_names_unique(graph)
    graph = inline(graph, _is_ours)
    graph.opsets = {domain: version for domain, version in graph.opsets.items() if domain != CHANNELS_LAST}
    infer(graph)
    return graph, {transpose.result.name: operator for transpose, operator in wrappers.items()}


def _is_ours(function: onnx.FunctionProto) -> bool:
    return function.domain in (ops.DOMAIN, CHANNELS_LAST)
