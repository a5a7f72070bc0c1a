"""Chooses all layouts at once, and rebuilds the graph if that gains anything."""

import logging
from contextlib import suppress
from dataclasses import replace

from layoutopt.choice.network import Network
from layoutopt.choice.plan import Plan, choose
from layoutopt.choice.repertoire import forms_of
from layoutopt.engine import Stage
from layoutopt.engine.composites import find_composites
from layoutopt.graph.lifting import Lifting
from layoutopt.graph.model import Graph, Node
from layoutopt.laws.fusion import in_group_norms
from layoutopt.laws.layer_norm import fused_by_the_runtime
from layoutopt.passes.limits import count_forbidden
from layoutopt.passes.rewriting import rewrites
from layoutopt.passes.runner import Fact, Options, Pass, Work, until_stable
from layoutopt.passes.wrappers import wrap
from layoutopt.rebuilding import UnspellableError, rebuild
from layoutopt.rules.registry import is_passable
from layoutopt.targets.forms import BY_CYCLES, COMPOSITES, FREE_LAYOUTS, LAYOUT_LAWS

log = logging.getLogger(__name__)
MAX_ROUNDS = 24


def choose_with_groups(work: Work) -> bool:
    """A round in which each recognised group is one node. What stays as it was is open to the plain round."""
    options, composites = work.options, []
    if options.survey:
        work.tally.offered.update(group.form.name for group in COMPOSITES if find_composites(work.index, [group]))
    if options.strategy == "optimal" and options.target.uses(FREE_LAYOUTS.name):
        composites = find_composites(work.index, [each for each in COMPOSITES if options.target.uses(each.form.name)])
    if not composites:
        return False
    lifting = Lifting(composites)
    if choose_layouts(work):
        return True
    lifting.undo()
    work.spoil(Fact.NOTHING)
    return False


def choose_layouts(work: Work) -> bool:
    """If the best choice takes a Reshape that an empty tensor would break, such tensors keep their axes whole."""
    for is_wary in (False, True):
        with suppress(UnspellableError):
            return _choose_and_rebuild(work, is_wary)
    return False


def cancel_as_the_runtime_does(work: Work) -> bool:
    """A runtime with wrappers of its own moves Transposes through simple operators anyway. A choice must beat that."""
    options = work.options
    if not (options.target.own_wrappers and options.target.optimise and options.strategy == "optimal"):
        return False
    pinned = _not_passable(work) | _fused(work)
    plan = choose(Network(work.graph, options.target, options.rules, pinned, is_wary=True), options.strategy)
    if plan.gain <= 0 or work.rounds == MAX_ROUNDS:
        return False
    with suppress(UnspellableError):
        return _adopt(plan, rebuild(plan), work)
    return False


def _not_passable(work: Work) -> set[Node]:
    return {node for node in work.graph.main.all_nodes() if not (is_passable(node) or _reads_a_turned_weight(node))}


def _reads_a_turned_weight(node: Node) -> bool:
    """Left as it is, it would get a second copy of a weight that another node shares."""
    makers = (value.producer for value in node.inputs if value and value.producer)
    return any(maker.is_a("Transpose") and maker.operand().weight for maker in makers)


def _fused(work: Work) -> set[Node]:
    """Groups that the runtime runs as one kernel only while they keep their layout."""
    target = work.options.target
    return fused_by_the_runtime(work.index, target.uses) | (
        in_group_norms(work.index) if target.own_wrappers else set()
    )


def plan_for(work: Work, is_wary: bool = False) -> Plan:
    options = work.options
    pinned = _fused(work)
    if not options.target.uses(FREE_LAYOUTS.name):
        pinned |= _not_passable(work)
    return choose(
        Network(work.graph, options.target, options.rules, pinned, is_wary, is_by_chip(work)), options.strategy
    )


def is_by_chip(work: Work) -> bool:
    """Whether the solver minimises the chip's cost. A profile that has `[costs]` of its own is taken at its word.

    In a quantised model it counts bytes, which keeps Transposes on the integers, and each operator at its quantiser.
    """
    target = work.options.target
    if not _answers_to_the_chip(work.options) or not target.uses(FREE_LAYOUTS.name) or target.has_own_costs:
        return False
    return not any(node.is_a("QuantizeLinear") and node.result.varies for node in work.graph.main.all_nodes())


def _answers_to_the_chip(options: Options) -> bool:
    return options.target.has_cost and options.target.uses(BY_CYCLES.name) and options.strategy == "optimal"


def replan(work: Work) -> None:
    """The last plan supplies the reasons, so it must be of the graph as it is."""
    if work.planned_at != work.changes:
        work.plan, work.planned_at = plan_for(work), work.changes


def _choose_and_rebuild(work: Work, is_wary: bool) -> bool:
    log.info("choosing layouts")
    options, tally = work.options, work.tally
    plan = work.plan = plan_for(work, is_wary)
    work.planned_at = work.changes
    tally.optimal &= plan.optimal
    if options.survey:
        reached = {name for node in plan.network.decisions for name in (node.op_type, f"{node.domain}.{node.op_type}")}
        off = [v for v in LAYOUT_LAWS if v.form and not options.target.uses(v.form.name)]
        tally.offered.update(forms_of(law for law in off if not reached.isdisjoint(law.of)))
    if plan.gain <= 0:
        return False
    if work.rounds == MAX_ROUNDS or not options.target.optimise:
        tally.optimal = False
        return False
    log.info("rewriting the graph")
    log.debug("%d nodes change their layout, which saves a cost of %d", len(plan.changes), plan.gain)
    if _answers_to_the_chip(options):
        tally.offered.add(BY_CYCLES.name)
        # The solver's sum does not see what fuses or cancels across several nodes.
        expected = _cycles(rebuild(plan), work)
        if expected in work.expected or expected > _cycles(rebuild(replace(plan, changes={})), work):
            tally.note("more Transposes could go, but the profile expects the model to be slower without them")
            return False
        work.expected.add(expected)
    return _adopt(plan, rebuild(plan), work)


def _cycles(graph: Graph, work: Work) -> float:
    """Once the rewrites that follow a choice of layouts are through with the graph, which is spoilt by that."""
    trial = Work(graph, work.options, verdicts=work.verdicts)
    until_stable(Pass(wrap), *map(rewrites, (Stage.SIMPLIFY, Stage.FINISH, Stage.LIMIT)))(trial)
    trial.establish(Fact.SHAPES)
    return work.options.target.cost(trial.graph.main.all_nodes(), [value for value, _ in trial.graph.main.outputs])


def _adopt(plan: Plan, rebuilt: Graph, work: Work) -> bool:
    options, tally = work.options, work.tally
    if needed := sorted(count_forbidden(rebuilt, options.target) - count_forbidden(work.graph, options.target)):
        tally.note(f"more Transposes could go, but that takes {', '.join(needed)}, which the target forbids")
        tally.optimal = False
        return False
    tally.forms.update(forms_of(candidate.law for candidate in plan.changes.values()))
    work.graph, work.rounds = rebuilt, work.rounds + 1
    return True
