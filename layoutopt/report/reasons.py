"""Why each Transpose stays: what insists on the layout before it, and what on the layout after it."""

from collections import deque
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, NamedTuple

from layoutopt.algebra import orders
from layoutopt.algebra.marks import read_mark
from layoutopt.algebra.orders import LOGICAL, Order, PermuteVector
from layoutopt.algebra.sizes import fixed, sample
from layoutopt.choice.network import Decision, Network
from layoutopt.choice.prices import bytes_moved
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.channels_last import SPATIAL_OPERATORS, standard_operator
from layoutopt.graph.model import Node, Scope, Value
from layoutopt.report.nodes import place_of
from layoutopt.report.origins import Origin, origin_of
from layoutopt.rules.registry import Rules, full_name

_MAX_VISITS = 256
_DEARER = "where another layout costs more"
_SPACE = {3: "W", 4: "HW", 5: "DHW"}


@dataclass(frozen=True)
class Remaining:
    """A Transpose in the result: `tensor.transpose(perm)`."""

    tensor: str
    perm: PermuteVector
    bytes: int
    reason: str
    wrapper: bool = False
    source: Origin | None = None
    guessed: bool = False
    """Whether `bytes` rests on a size that could not be inferred."""


@dataclass(frozen=True)
class Wrapper(Remaining):
    """One that stands around an inlined channels-last operator, for the runtime to cancel."""

    wrapper: bool = True


class Suspect(NamedTuple):
    """Something that the user could change. An input or output has the permute vector that would suit its neighbour."""

    kind: Literal["input", "output", "operator"]
    name: str
    vector: PermuteVector | None
    bytes: int


class _Obstacle(NamedTuple):
    title: str
    node: Node | None = None
    suspect: Suspect | None = None
    remark: str = ""
    is_source: bool = False
    """Whether the data comes from it. Otherwise the data goes to it."""


def title_of(node: Node) -> str:
    """The operator as it now is, though not as a channels-last function, under the name that the user knows."""
    operator = (standard_operator(node) if node.domain == CHANNELS_LAST else None) or node
    name = place_of(node).users_name
    while mark := read_mark(name):
        name = mark.original
    return f"{operator.op_type} `{name}`"


def entry_for(
    transpose: Node, size: int, reason: str, kind: type[Remaining] = Remaining, near: Node | None = None
) -> Remaining:
    """A Transpose that we placed has no line of code, so it gets that of its operand's maker, or of `near`."""
    operand = transpose.operand()
    perm = tuple(transpose.attributes.get("perm", range(len(operand.shape or ()))[::-1]))
    source = origin_of(transpose, operand.producer, near)
    return kind(operand.name, perm, size, reason, source=source, guessed=operand.is_guessed)


def account_for(network: Network, but: Container[str] = ()) -> tuple[list[Remaining], list[Suspect]]:
    """`but` has the results of the Transposes to leave out."""
    entries, suspects = [], []
    for node, size in bytes_moved(network.graph).items():
        if node.result.name in but:
            continue
        if node.result not in network.views.by_value:
            entries.append(
                entry_for(node, size, "its operand is empty, or has a rank or type that layouts cannot follow")
            )
            continue
        view = network.views[node.result]
        before = _Search(network).upstream(view.root, view.own_storage)
        after = _Search(network).downstream(view.root, view.own_storage)
        entries.append(entry_for(node, size, _sentence(before, after, view.root, view.perm), near=after.node))
        suspects += [side.suspect._replace(bytes=size) for side in (before, after) if side.suspect]
    return entries, suspects


class _Search:
    """Pushes the other side's layout through the rules, breadth first, up to the first thing that cannot take it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._queue: deque[tuple[Decision, int, Order]] = deque()
        self._seen: set[Value | Decision] = set()

    def upstream(self, root: Value, wanted: Order) -> _Obstacle:
        self._seen.add(root)
        maker = self._network.maker(root)
        if maker is None:
            return _at_the_boundary("input", root, root.scope, wanted)
        self._queue.append((*maker, wanted))
        return self._run() or _Obstacle(title_of(maker[0].node), maker[0].node, None, _DEARER, is_source=True)

    def downstream(self, root: Value, storage: Order) -> _Obstacle:
        self._seen.add(root)
        for export in self._network.exports.get(root, ()):
            if export.storage == storage:
                return self._at_an_output(export.value, export.scope, LOGICAL)
        users = [
            (decision, slot)
            for decision, slot in self._network.users(root)
            if decision.space.original.storages[slot] == storage
        ]
        self._queue += [(decision, slot, LOGICAL) for decision, slot in users]
        nearest = users[0][0].node if users else None
        return self._run() or _Obstacle(title_of(nearest) if nearest else "nothing", nearest, None, _DEARER)

    def _run(self) -> _Obstacle | None:
        while self._queue and len(self._seen) < _MAX_VISITS:
            decision, slot, storage = self._queue.popleft()
            if decision in self._seen or decision.space.original.storages[slot] == storage:
                continue
            self._seen.add(decision)
            best = next(iter(decision.space.matching(slot, storage)), None)
            if best is None or best.slowdown:
                obstacle = _at_a_node(decision.node, self._network.repertoire.rules, is_only_slower=best is not None)
                return obstacle._replace(is_source=slot >= len(decision.node.inputs))
            for other in decision.space.slots:
                root, new = decision.roots[other], best.storages[other] or LOGICAL
                if root and root not in self._seen and new != decision.space.original.storages[other]:
                    self._seen.add(root)
                    if boundary := self._cross(root, new):
                        return boundary
        return None

    def _cross(self, root: Value, storage: Order) -> _Obstacle | None:
        maker = self._network.maker(root)
        if maker is None and storage != LOGICAL:
            return _at_the_boundary("input", root, root.scope, storage)
        self._queue += [(*end, storage) for end in [maker, *self._network.users(root)] if end]
        export = next((export for export in self._network.exports.get(root, ()) if export.storage != storage), None)
        return export and self._at_an_output(export.value, export.scope, storage)

    def _at_an_output(self, value: Value, scope: Scope, root_storage: Order) -> _Obstacle:
        root, perm, _ = self._network.views[value]
        order = orders.through(root_storage, root.shape or (), orders.invert(perm)) if perm else root_storage
        return _at_the_boundary("output", value, scope, order)


def _at_the_boundary(kind: Literal["input", "output"], value: Value, scope: Scope, order: Order | None) -> _Obstacle:
    if scope.parent:
        return _Obstacle(f"subgraph {kind} `{value.name}`", is_source=kind == "input")
    vector = orders.to_vector(order, value.shape or ()) if order else None
    suspect = Suspect(kind, value.name, vector, 0) if vector else None
    return _Obstacle(f"{kind} `{value.name}`", None, suspect, is_source=kind == "input")


def _at_a_node(node: Node, rules: Rules, *, is_only_slower: bool) -> _Obstacle:
    if is_only_slower:
        return _Obstacle(title_of(node), node, remark="which is slower in the runtime otherwise")
    if node.domain not in ("", CHANNELS_LAST) and full_name(node) not in rules:
        return _Obstacle(
            title_of(node),
            node,
            Suspect("operator", full_name(node), None, 0),
            "an operator that layoutopt does not know",
        )
    if node.is_a("Reshape") and fixed(node.operand().shape or ()) is None:
        return _Obstacle(title_of(node), node, remark="whose sizes are not fixed")
    return _Obstacle(title_of(node), node)


def _sentence(before: _Obstacle, after: _Obstacle, root: Value, perm: PermuteVector | None) -> str:
    old, new = _layout_names(before.node, after.node, root, perm or orders.identity(len(root.shape or ())))
    first, second = (f"{side.title}{f' ({side.remark})' if side.remark else ''}" for side in (before, after))
    if before.title == after.title:
        return f"{first} takes the same data in two layouts, as {old} and as {new}"
    if before.node:
        first += f" makes {old}" if before.is_source else f" reads the same data as {old}"
    else:
        first += f" is {old}" if before.is_source else f" must be {old}"
    if after.is_source:
        return f"{first}, and it is combined with {'the result of ' if after.node else ''}{second}, which is {new}"
    return f"{first}, and {second} {'needs' if after.node else 'must be'} {new}"


def _layout_names(maker: Node | None, reader: Node | None, root: Value, perm: PermuteVector) -> tuple[str, str]:
    """NCHW and the like where an operator gives the axes that meaning, and else the sample sizes."""
    shape = root.shape or ()
    if space := _SPACE.get(len(shape)):
        first, last, to_last = f"NC{space}", f"N{space}C", orders.channels_last(len(shape))
        if perm == to_last and (_is_channels_last(maker) is False or _is_channels_last(reader)):
            return first, last
        if perm == orders.invert(to_last) and (_is_channels_last(maker) or _is_channels_last(reader) is False):
            return last, first
    sizes = ["?" if root.is_guessed and not isinstance(size, int) else str(sample(size)) for size in shape]
    old, new = (f"[{', '.join(sizes[axis] for axis in order)}]" for order in (range(len(sizes)), perm))
    return old, new if new != old else f"{new} with the axes in the order {list(perm)}"


def _is_channels_last(node: Node | None) -> bool | None:
    """None if the node knows nothing of channels."""
    if node and node.domain == CHANNELS_LAST:
        return True
    return False if node and node.is_a(*SPATIAL_OPERATORS) else None
