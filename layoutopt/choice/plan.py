"""Chooses a layout for every node."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.kernel_costs import negligible_loss
from layoutopt.choice.network import Decision, Network
from layoutopt.choice.propagation import Tensor, propagate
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
    gain: float = 0
    """How much less it costs than the graph as it is."""
    cost: float = 0
    optimal: bool = True


def choose(network: Network, strategy: Strategy) -> Plan:
    tensors = propagate(network)
    decisions = [decision for decision in network.decisions.values() if len(decision.candidates) > 1]
    problem = _state_problem(network, tensors, decisions)
    today = network.prices.of_written(network.views)
    # Among bytes, a kernel's slowdown is a budget to keep, and no part of the cost.
    priced = _with_costs(problem, decisions, 1 if network.prices.is_the_chips else 0)
    if strategy == "forward":
        choice, optimal = _forward(network, decisions), False
    elif network.prices.is_the_chips:
        choice, optimal = solve(priced)
    else:
        choice, optimal = _fewest_bytes_in_time(problem, decisions, today, network)
    changes = {
        decision.node: decision.candidates[pick] for decision, pick in zip(decisions, choice, strict=False) if pick
    }
    cost = priced.cost(choice)
    return Plan(network, changes, today - cost, cost, optimal)


def _fewest_bytes_in_time(problem: Problem, decisions: list[Decision], today: int, network: Network) -> Solution:
    """The time that some Transposes free may be spent on removing others, as long as the model is no slower in all.

    This is a Lagrangian relaxation: it bisects for the least share at which slower kernels may count.
    """
    in_full = _with_costs(problem, decisions, 1)
    if not any(candidate.slowdown for decision in decisions for candidate in decision.candidates):
        return solve(in_full)
    deadline = today + negligible_loss(network.graph.main.all_nodes(), network.target.all_costs)
    best, too_bold, safe, share = None, LEAST_SHARE, 1.0, LEAST_SHARE
    for _ in range(BISECTIONS):
        solution = solve(_with_costs(problem, decisions, share))
        if in_full.cost(solution.choice) > deadline:
            too_bold = share
        elif share == LEAST_SHARE:
            return solution
        else:
            best, safe = solution, share
        share = math.sqrt(too_bold * safe)
    return best or solve(in_full)


def _with_costs(problem: Problem, decisions: list[Decision], share: float) -> Problem:
    """`share` is how much of their slowdown the kernels are charged."""
    costs = [tuple([int((c.price + c.slowdown * share) * s.node.scope.runs) for c in s.candidates]) for s in decisions]
    return problem._replace(costs=[*costs, (0,)])


def _state_problem(network: Network, tensors: dict[Value, Tensor], decisions: list[Decision]) -> Problem:
    """A variable per decision, and a last one with one candidate for all that is fixed. No costs yet."""
    variables = {decision: index for index, decision in enumerate(decisions)}
    shared = []
    for root, (maker, users, storages) in tensors.items():
        exported = [export.storage for export in network.exports.get(root, ())]
        original = exported + [decision.space.original.storages[slot] or LOGICAL for decision, slot in users]
        for storage in (LOGICAL, *original):
            storages.setdefault(storage, len(storages))

        def use(decision: Decision, slot: int, storages: dict[Order, int] = storages) -> Use:
            needed = tuple([storages[candidate.storages[slot] or LOGICAL] for candidate in decision.candidates])
            return Use(variables.get(decision, len(decisions)), needed)

        made = use(*maker) if maker else Use(len(decisions), (storages[LOGICAL],))
        needs = [use(*user) for user in users] + [Use(len(decisions), (storages[storage],)) for storage in exported]
        table = network.prices.table(root, tuple(storages), frozenset(original))
        shared.append(Shared(made, tuple(dict.fromkeys(needs)), table))
    ties = [tuple([c.disruption for c in decision.candidates]) for decision in decisions]
    return Problem([], [*ties, (0,)], shared)


def _forward(network: Network, decisions: list[Decision]) -> list[int]:
    """TIM-VX's one pass: a node takes the layout in which its first operand arrives, if its rule lets it."""
    picks: dict[Decision, int] = {}
    made: dict[Value | None, Order | None] = {}
    for node in network.graph.main.all_nodes():
        decision = network.decisions.get(node)
        if decision and decision.space.slots and (slot := decision.space.slots[0]) < len(node.inputs):
            arriving = made.get(decision.roots[slot], LOGICAL)
            fitting = (i for i, c in enumerate(decision.candidates) if c.storages[slot] == arriving and not c.law)
            picks[decision] = next(fitting, 0)
            storages = decision.candidates[picks[decision]].storages
            made.update(zip(node.outputs, storages[len(node.inputs) :], strict=True))
    return [*(picks.get(decision, 0) for decision in decisions), 0]
