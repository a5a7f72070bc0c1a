"""Lets a Loop or Scan carry its state in the layout that its body works in, so that it is turned only at each end."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.algebra.orders import PermuteVector
from layoutopt.choice.plan import Plan
from layoutopt.graph.attributes import NO_ATTRIBUTES
from layoutopt.graph.model import Graph, Node, Scope, Value
from layoutopt.passes.interface import permuted_info
from layoutopt.passes.layouts import plan_for
from layoutopt.passes.runner import Fact, Pass, Work
from layoutopt.passes.wrappers import wrap
from layoutopt.rebuilding import UnspellableError, rebuild

_MOST_TRIALS = 8


def turn_loop_states(work: Work) -> bool:
    """The solver takes a body's inputs and outputs as fixed, so each idea is tried on a copy of the graph."""
    options, plan = work.options, work.plan
    if not (plan and options.target.optimise and options.strategy == "optimal" and work.index.nodes(["Loop", "Scan"])):
        return False
    with suppress(UnspellableError):
        plain = _copy(plan, work)
        ideas = [(place, *idea) for place, loop in enumerate(_loops(plain.graph)) for idea in _ideas(loop)]
        cost = plan_for(plain).cost if ideas else 0
        for place, states, vector in ideas[:_MOST_TRIALS]:
            trial = _copy(plan, work)
            for state in states:
                _turn(_loops(trial.graph)[place], state, vector)
            trial.spoil(Fact.ALL)
            trial.establish(Fact.ALL)
            better = plan_for(trial)
            if better.gain > 0 and better.cost < cost:
                with suppress(UnspellableError):
                    work.graph = rebuild(better)
                    return True
    return False


def _copy(plan: Plan, work: Work) -> Work:
    """It lacks the nodes that nothing reads, so its cost compares only with that of another copy."""
    copy = Work(rebuild(replace(plan, changes={})), work.options, tally=work.tally)
    Pass(wrap)(copy)  # calls that the model came with have been written out
    copy.establish(Fact.ALL)
    return copy


def _loops(graph: Graph) -> list[Node]:
    return [node for node in graph.main.all_nodes() if node.is_a("Loop") or (node.is_a("Scan") and graph.opset >= 9)]


def _slots(loop: Node, state: int) -> tuple[int, int]:
    """Of a state among the inputs, and among the body's outputs. A Loop's count and condition come first."""
    return (state + 2, state + 1) if loop.is_a("Loop") else (state, state)


def _ideas(loop: Node) -> Iterator[tuple[list[int], PermuteVector]]:
    """For each Transpose in the body, all states of its rank together, and then each alone."""
    body = loop.bodies[0][1]
    count = len(loop.inputs) - (2 if loop.is_a("Loop") else loop.attributes.get("num_scan_inputs", 0))
    ranks = {}
    for state in range(min(count, len(loop.outputs))):
        given, returned = _slots(loop, state)
        ends = [loop.input(given), body.inputs[given][0], body.outputs[returned][0], loop.outputs[state]]
        if len(found := {len(value.shape or ()) if value else 0 for value in ends}) == 1:
            ranks[state] = found.pop()
    perms = [tuple(node.attributes.get("perm", ())) for node in body.all_nodes() if node.is_a("Transpose")]
    for vector in dict.fromkeys(filter(None, [*perms, *map(orders.invert, perms)])):
        states = [state for state, rank in ranks.items() if rank == len(vector)]
        yield from ((group, vector) for group in [states, *([state] for state in states if states[1:])] if group)


def _turn(loop: Node, state: int, vector: PermuteVector) -> None:
    (given, returned), body, outer = _slots(loop, state), loop.bodies[0][1], loop.scope
    place, back = outer.nodes.index(loop), orders.invert(vector)

    result = loop.outputs[state]
    assert result
    loop.outputs[state] = turned = Value(marked(result.name, vector), outer, loop, result.dtype)
    _transpose(turned, result, back, outer, place + 1)
    start = loop.operand(given)
    loop.inputs[given] = _transpose(start, Value(marked(start.name, vector), outer), vector, outer, place)

    old, info = body.inputs[given]
    body.inputs[given] = Value(marked(old.name, vector), body), permuted_info(info, vector)
    _transpose(body.inputs[given][0], old, back, body, 0)
    old, info = body.outputs[returned]
    new = _transpose(old, Value(marked(old.name, vector), body), vector, body, len(body.nodes))
    body.outputs[returned] = new, permuted_info(info, vector)


def _transpose(operand: Value, result: Value, perm: PermuteVector, scope: Scope, place: int) -> Value:
    result.producer = Node("Transpose", [operand], scope, NO_ATTRIBUTES.replace(perm=perm), outputs=[result])
    scope.nodes.insert(place, result.producer)
    return result
