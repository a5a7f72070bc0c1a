"""Carries stored orders from each dissolved Transpose, forwards and backwards, through the rules."""

from collections import deque
from typing import NamedTuple

from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.network import Decision, Network
from layoutopt.graph.model import Value

MAX_CANDIDATES = 24


class Tensor(NamedTuple):
    """A root whose layout is in question."""

    maker: tuple[Decision, int] | None
    users: list[tuple[Decision, int]]
    storages: dict[Order, int]
    """Each storage that some candidate has it in, numbered."""


def propagate(network: Network) -> dict[Value, Tensor]:
    """Gives the decisions their candidates. Nearer Transposes get to a node first, so theirs survive the cap."""
    wave = _Wave(network)
    for view in network.views.by_value.values():
        if not view.root.is_constant and (storage := view.own_storage) != LOGICAL:
            wave.reach(view.root, LOGICAL)
            wave.reach(view.root, storage)
    copying = {node for nodes in network.shared_weights.values() for node in nodes}
    for node in network.graph.main.all_nodes():
        if node.op_type in network.repertoire.bargain_types or node in copying:
            wave.offer(decision := network.decision(node), decision.space.bargains)
    # Where an operator drops or adds axes, the best place for those may be any. That is tried once, as it breeds.
    for decision, slot, storage in wave.settle():
        if len(decision.candidates) < MAX_CANDIDATES:
            wave.offer(decision, decision.space.matching(slot, storage, every=True))
    wave.settle()
    return wave.tensors


class _Wave:
    def __init__(self, network: Network) -> None:
        self.tensors: dict[Value, Tensor] = {}
        self._network = network
        self._pending: deque[tuple[Tensor, Order]] = deque()

    def reach(self, root: Value, storage: Order) -> None:
        tensor = self.tensors.get(root)
        if tensor is None:
            tensor = self.tensors[root] = Tensor(self._network.maker(root), self._network.users(root), {})
        if storage not in tensor.storages:
            tensor.storages[storage] = len(tensor.storages)
            self._pending.append((tensor, storage))

    def settle(self) -> list[tuple[Decision, int, Order]]:
        """Spreads until nothing is new. Returns the arrivals that left open where some axis goes."""
        loose = []
        while self._pending:
            tensor, storage = self._pending.popleft()
            for decision, slot in [tensor.maker, *tensor.users] if tensor.maker else tensor.users:
                space = decision.space
                settled = decision.candidates if space.is_rigid else decision.candidates[:1]
                if len(decision.candidates) < MAX_CANDIDATES and storage not in [c.storages[slot] for c in settled]:
                    self.offer(decision, space.matching(slot, storage))
                    if slot in space.loose_slots:
                        loose.append((decision, slot, storage))
        return loose

    def offer(self, decision: Decision, candidates: list[Candidate]) -> None:
        original = decision.space.original.storages
        for candidate in candidates:
            if candidate not in decision.candidates and len(decision.candidates) < MAX_CANDIDATES:
                decision.candidates.append(candidate)
                for slot in decision.space.slots:
                    root, storage = decision.roots[slot], candidate.storages[slot]
                    if root and storage is not None and storage != original[slot]:
                        self.reach(root, storage)
