"""Chooses a layout for every node."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.kernel_costs import negligible_loss
from layoutopt.choice.network import Network, Site
from layoutopt.choice.prices import bytes_moved, prices, transpose_price
from layoutopt.choice.propagation import Tensor, propagate
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.rules.signature import Recipe
from layoutopt.solver import Problem, Shared, Solution, Use, solve
from layoutopt.targets.target import Target

Strategy: TypeAlias = Literal["optimal", "forward"]
LEAST_SHARE = 0.1
BISECTIONS = 4


@dataclass
class Plan:
    network: Network
    changes: dict[Node, Candidate]
    """The nodes that do not keep their layout."""
    gain: float
    """How much less it costs than the graph as it is."""
    optimal: bool


def choose(graph: Graph, target: Target, strategy: Strategy) -> Plan:
    network = Network(graph, target)
    tensors = propagate(network)
    sites = [site for site in network.sites.values() if len(site.candidates) > 1]
    problem = state_problem(network, tensors, sites)
    transposes = bytes_moved(graph, network.views.transposes())
    today = sum(transpose_price(size, target) for size in transposes.values())
    if strategy == "forward":
        choice, optimal = _forward(network, sites), False
    else:
        choice, optimal = _fewest_bytes_in_time(problem, today, graph)
    changes = {site.node: site.candidates[pick] for site, pick in zip(sites, choice, strict=False) if pick}
    return Plan(network, changes, today - _discounted(problem, 0).cost(choice), optimal)


def _fewest_bytes_in_time(problem: Problem, today: int, graph: Graph) -> Solution:
    """The time that some Transposes free may be spent on removing others, as long as the model is no slower in all.

    This is a Lagrangian relaxation: it bisects for the least share at which slower kernels may count.
    """
    if not any(map(any, problem.costs)):
        return solve(problem)
    deadline = today + negligible_loss(graph.main.all_nodes())
    best, too_bold, safe, share = None, LEAST_SHARE, 1.0, LEAST_SHARE
    for _ in range(BISECTIONS):
        solution = solve(_discounted(problem, share))
        if problem.cost(solution.choice) > deadline:
            too_bold = share
        elif share == LEAST_SHARE:
            return solution
        else:
            best, safe = solution, share
        share = math.sqrt(too_bold * safe)
    return best or solve(problem)


def _discounted(problem: Problem, share: float) -> Problem:
    return problem._replace(costs=[tuple([int(cost * share) for cost in costs]) for costs in problem.costs])


def state_problem(network: Network, tensors: dict[Value, Tensor], sites: list[Site]) -> Problem:
    """A variable per site, and a last one with a single candidate that stands for all that is fixed."""
    variables = {site: index for index, site in enumerate(sites)}
    shared = []
    for root, (maker, users, forms) in tensors.items():
        exported = [export.form for export in network.exports.get(root, ())]
        original = exported + [site.space.original.forms[slot] or LOGICAL for site, slot in users]
        for form in (LOGICAL, *original):
            forms.setdefault(form, len(forms))

        def use(site: Site, slot: int, forms: dict[Order, int] = forms) -> Use:
            needed = tuple([forms[candidate.forms[slot] or LOGICAL] for candidate in site.candidates])
            return Use(variables.get(site, len(sites)), needed)

        made = use(*maker) if maker else Use(len(sites), (forms[LOGICAL],))
        needs = [use(*user) for user in users] + [Use(len(sites), (forms[form],)) for form in exported]
        table = prices(root, forms, original, network.shuffles.get(root, ()), network.limits)
        shared.append(Shared(made, tuple(dict.fromkeys(needs)), table))
    costs = [tuple([c.slowdown * site.node.scope.runs for c in site.candidates]) for site in sites]
    ties = [tuple([c.disruption for c in site.candidates]) for site in sites]
    return Problem([*costs, (0,)], [*ties, (0,)], shared)


def _forward(network: Network, sites: list[Site]) -> list[int]:
    """TIM-VX's one pass: a node takes the layout in which its first operand arrives, if its rule lets it."""
    picks: dict[Site, int] = {}
    made: dict[Value | None, Order | None] = {}
    for node in network.graph.main.all_nodes():
        site = network.sites.get(node)
        if site and site.space.slots and (slot := site.space.slots[0]) < len(node.inputs):
            arriving = made.get(site.roots[slot], LOGICAL)
            fitting = (i for i, c in enumerate(site.candidates) if c.forms[slot] == arriving and _only_rewrites_axes(c))
            picks[site] = next(fitting, 0)
            forms = site.candidates[picks[site]].forms
            made.update(zip(node.outputs, forms[len(node.inputs) :], strict=True))
    return [*(picks.get(site, 0) for site in sites), 0]


def _only_rewrites_axes(candidate: Candidate) -> bool:
    return candidate.frame is None or candidate.frame.signature.recipe in (None, Recipe.RESHAPE)
