"""Which nodes stay channels-first for a runtime that adds wrappers itself, and moves them through those nodes."""

from collections.abc import Hashable

from layoutopt.algebra import orders
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.network import Decision, Network
from layoutopt.graph.model import Node, Value
from layoutopt.rules.registry import is_passable
from layoutopt.solver import Problem, Shared, Use, solve


def channels_first(network: Network) -> dict[Node, Candidate]:
    """The nodes to turn for the fewest Transposes in the file, which is a minimum cut. In doubt a node is turned."""
    turned = _behind_wrappers(network)
    variables = {decision: index for index, decision in enumerate(turned)}

    def use(decision: Decision, slot: int, spellings: dict[Hashable, int]) -> Use:
        value = (decision.node.inputs + decision.node.outputs)[slot]
        ways = [(decision.space.original.storages[slot], value and value.shape)]
        if (new := turned.get(decision)) and new.frame:
            ways += [(new.storages[slot], new.frame.shape(slot, new.layout))] if slot in new.frame.operands else ways
        numbers = tuple(spellings.setdefault(way, len(spellings)) for way in ways)
        return Use(variables.get(decision, len(turned)), numbers)

    shared = []
    for root in dict.fromkeys(decision.roots[slot] for decision in turned for slot in decision.space.slots):
        assert root
        spellings: dict[Hashable, int] = {(orders.LOGICAL, root.shape): 0}
        made = use(*maker, spellings) if (maker := network.maker(root)) else Use(len(turned), (0,))
        needs = [use(*user, spellings) for user in network.users(root)]
        for value, _, storage in network.exports.get(root, ()):
            needs.append(Use(len(turned), (spellings.setdefault((storage, value.shape), len(spellings)),)))
        prices = tuple(tuple(int(a != b) for b in spellings) for a in spellings)
        shared.append(Shared(made, tuple(needs), prices))
    choice, _ = solve(Problem([(0, 0)] * len(turned) + [(0,)], [(1, 0)] * len(turned) + [(0,)], shared))
    return {decision.node: new for (decision, new), pick in zip(turned.items(), choice, strict=False) if pick}


def _behind_wrappers(network: Network) -> dict[Decision, Candidate]:
    """The nodes that a Transpose to channels-last can be moved through, each as it is without that Transpose."""
    turned, results = {}, set[Value | None]()
    for node in filter(is_passable, network.graph.main.all_nodes()):
        if not any(node.outputs[:1]) or node.result in network.views.by_value:
            continue
        for slot, value in enumerate(node.inputs):
            if value is None or (rank := len(value.shape or ())) not in (3, 4, 5):
                continue
            root, perm, _ = network.views[value]
            if perm == orders.channels_last(rank) or (perm is None and root in results):
                decision = network.decision(node)
                if new := decision.space.transposed(slot, orders.invert(orders.channels_last(rank))):
                    turned[decision] = new
                    results.update(node.outputs)
                    break
    return turned
