"""Carries stored orders from each dissolved Transpose, forwards and backwards, through the rules."""

from collections import deque
from typing import NamedTuple

from layoutopt.algebra.orders import LOGICAL, Order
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
    tensors: dict[Value, Tensor] = {}
    pending: deque[tuple[Tensor, Order]] = deque()

    def reach(root: Value, form: Order) -> None:
        tensor = tensors.get(root)
        if tensor is None:
            tensor = tensors[root] = Tensor(network.maker(root), network.users(root), {})
        if form not in tensor.forms:
            tensor.forms[form] = len(tensor.forms)
            pending.append((tensor, form))

    def spread(tensor: Tensor, form: Order, *, every: bool) -> None:
        for site, slot in [tensor.maker, *tensor.users] if tensor.maker else tensor.users:
            space, candidates = site.space, site.candidates
            if space.original.forms[slot] == form or len(candidates) == MAX_CANDIDATES:
                continue
            for candidate in space.matching(slot, form, every=every):
                if len(candidates) < MAX_CANDIDATES and candidate not in candidates:
                    candidates.append(candidate)
                    for other in space.slots:
                        root, other_form = site.roots[other], candidate.forms[other]
                        if root and other_form is not None and other_form != space.original.forms[other]:
                            reach(root, LOGICAL)
                            reach(root, other_form)

    def settle() -> list[tuple[Tensor, Order]]:
        done = []
        while pending:
            done.append(pending.popleft())
            spread(*done[-1], every=False)
        return done

    for view in network.views.by_value.values():
        if view.own_form != LOGICAL and not view.root.is_constant:
            reach(view.root, LOGICAL)
            reach(view.root, view.own_form)
    for root, shuffles in network.shuffles.items():
        for form in (form for shuffle in shuffles for form in (shuffle.source, shuffle.goal) if root in tensors):
            reach(root, form)

    # Where an operator drops or adds axes, the best place for those may be any. That is tried last, as it breeds.
    for tensor, form in settle():
        spread(tensor, form, every=True)
    settle()
    return tensors
