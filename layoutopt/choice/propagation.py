"""Carries stored orders from each dissolved Transpose, forwards and backwards, through the rules."""

from collections import deque
from typing import NamedTuple

from layoutopt.algebra.orders import LOGICAL, Order
from layoutopt.choice.candidates import Candidate
from layoutopt.choice.network import Network, Site
from layoutopt.graph.model import Value

MAX_CANDIDATES = 24


class Tensor(NamedTuple):
    """A root whose layout is in question."""

    maker: tuple[Site, int] | None
    users: list[tuple[Site, int]]
    forms: dict[Order, int]
    """Each form that some candidate has it in, numbered."""


def propagate(network: Network) -> dict[Value, Tensor]:
    """Gives the sites their candidates. Nearer Transposes get to a node first, so theirs survive the cap."""
    wave = _Wave(network)
    for view in network.views.by_value.values():
        if not view.root.is_constant and (form := view.own_form) != LOGICAL:
            wave.reach(view.root, LOGICAL)
            wave.reach(view.root, form)
    copying = {node for nodes in network.shared_weights.values() for node in nodes}
    for node in network.graph.main.all_nodes():
        if node.op_type in network.repertoire.bargain_types or node in copying:
            wave.offer(site := network.site(node), site.space.bargains)
    # Where an operator drops or adds axes, the best place for those may be any. That is tried once, as it breeds.
    for site, slot, form in wave.settle():
        if len(site.candidates) < MAX_CANDIDATES:
            wave.offer(site, site.space.matching(slot, form, every=True))
    wave.settle()
    return wave.tensors


class _Wave:
    def __init__(self, network: Network) -> None:
        self.tensors: dict[Value, Tensor] = {}
        self._network = network
        self._pending: deque[tuple[Tensor, Order]] = deque()

    def reach(self, root: Value, form: Order) -> None:
        tensor = self.tensors.get(root)
        if tensor is None:
            tensor = self.tensors[root] = Tensor(self._network.maker(root), self._network.users(root), {})
        if form not in tensor.forms:
            tensor.forms[form] = len(tensor.forms)
            self._pending.append((tensor, form))

    def settle(self) -> list[tuple[Site, int, Order]]:
        """Spreads until nothing is new. Returns the arrivals that left open where some axis goes."""
        loose = []
        while self._pending:
            tensor, form = self._pending.popleft()
            for site, slot in [tensor.maker, *tensor.users] if tensor.maker else tensor.users:
                space = site.space
                settled = site.candidates if space.is_rigid else site.candidates[:1]
                if len(site.candidates) < MAX_CANDIDATES and form not in [c.forms[slot] for c in settled]:
                    self.offer(site, space.matching(slot, form))
                    if slot in space.loose_slots:
                        loose.append((site, slot, form))
        return loose

    def offer(self, site: Site, candidates: list[Candidate]) -> None:
        original = site.space.original.forms
        for candidate in candidates:
            if candidate not in site.candidates and len(site.candidates) < MAX_CANDIDATES:
                site.candidates.append(candidate)
                for slot in site.space.slots:
                    root, form = site.roots[slot], candidate.forms[slot]
                    if root and form is not None and form != original[slot]:
                        self.reach(root, form)
