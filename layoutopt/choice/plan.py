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
from layoutopt.graph.dtypes import sample_bytes
from layoutopt.graph.model import Node, Value
from layoutopt.solver import Problem, Shared, Solution, Use, solve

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
    cost: float
    optimal: bool


def choose(network: Network, strategy: Strategy) -> Plan:
    graph, target = network.graph, network.target
    tensors = propagate(network)
    sites = [site for site in network.sites.values() if len(site.candidates) > 1]
    problem = _state_problem(network, tensors, sites)
    today = sum(transpose_price(size, target) for size in bytes_moved(graph, network.views.transposes()).values())
    if strategy == "forward":
        choice, optimal = _forward(network, sites), False
    else:
        choice, optimal = _fewest_bytes_in_time(problem, sites, today, network)
    changes = {site.node: site.candidates[pick] for site, pick in zip(sites, choice, strict=False) if pick}
    cost = _with_costs(problem, sites, 0).cost(choice)
    return Plan(network, changes, today - cost, cost, optimal)


def _fewest_bytes_in_time(problem: Problem, sites: list[Site], today: int, network: Network) -> Solution:
    """The time that some Transposes free may be spent on removing others, as long as the model is no slower in all.

    This is a Lagrangian relaxation: it bisects for the least share at which slower kernels may count.
    """
    in_full = _with_costs(problem, sites, 1)
    if not any(candidate.slowdown for site in sites for candidate in site.candidates):
        return solve(in_full)
    deadline = today + negligible_loss(network.graph.main.all_nodes(), network.target.all_costs)
    best, too_bold, safe, share = None, LEAST_SHARE, 1.0, LEAST_SHARE
    for _ in range(BISECTIONS):
        solution = solve(_with_costs(problem, sites, share))
        if in_full.cost(solution.choice) > deadline:
            too_bold = share
        elif share == LEAST_SHARE:
            return solution
        else:
            best, safe = solution, share
        share = math.sqrt(too_bold * safe)
    return best or solve(in_full)


def _with_costs(problem: Problem, sites: list[Site], share: float) -> Problem:
    """`share` is how much of their slowdown the kernels are charged."""
    costs = [tuple([int((c.price + c.slowdown * share) * s.node.scope.runs) for c in s.candidates]) for s in sites]
    return problem._replace(costs=[*costs, (0,)])


def _state_problem(network: Network, tensors: dict[Value, Tensor], sites: list[Site]) -> Problem:
    """A variable per site, and a last one with a single candidate that stands for all that is fixed. No costs yet."""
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
        size = sample_bytes(root) * root.scope.runs
        table = prices(size, tuple(forms), frozenset(original), network.target, network.limits.max_rank)
        shared.append(Shared(made, tuple(dict.fromkeys(needs)), table))
    ties = [tuple([c.disruption for c in site.candidates]) for site in sites]
    return Problem([], [*ties, (0,)], shared)


def _forward(network: Network, sites: list[Site]) -> list[int]:
    """TIM-VX's one pass: a node takes the layout in which its first operand arrives, if its rule lets it."""
    picks: dict[Site, int] = {}
    made: dict[Value | None, Order | None] = {}
    for node in network.graph.main.all_nodes():
        site = network.sites.get(node)
        if site and site.space.slots and (slot := site.space.slots[0]) < len(node.inputs):
            arriving = made.get(site.roots[slot], LOGICAL)
            fitting = (i for i, c in enumerate(site.candidates) if c.forms[slot] == arriving and not c.variant)
            picks[site] = next(fitting, 0)
            forms = site.candidates[picks[site]].forms
            made.update(zip(node.outputs, forms[len(node.inputs) :], strict=True))
    return [*(picks.get(site, 0) for site in sites), 0]
