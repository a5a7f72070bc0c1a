"""Which layouts a target allows. Nothing here has a price."""

from collections.abc import Sequence

from layoutopt import chips
from layoutopt.algebra import orders
from layoutopt.algebra.orders import Order
from layoutopt.algebra.sizes import Shape, Size
from layoutopt.choice.candidates import Port
from layoutopt.engine.forms import Limits
from layoutopt.graph.index import Index
from layoutopt.graph.model import Graph
from layoutopt.laws.by_layout.hazards import HAZARDS
from layoutopt.rules.frames import Frame, Layout
from layoutopt.targets.target import Target


def limits_for(graph: Graph, target: Target) -> Limits:
    """A compiler that takes the model may still refuse a rank higher than any in it."""
    nodes = [member for node in graph.main.all_nodes() for member in node.members or (node,)]
    values = [value for node in nodes for value in node.inputs]
    values += [value for scope in graph.main.scopes() for value, _ in scope.outputs]
    highest = max([len(value.shape) for value in values if value and value.shape], default=0)
    max_rank = min(highest, target.max_rank or highest)
    support = target.support(graph.opset)
    groups = chips.part(target.chip, "groups")
    kept = groups.kept(Index(graph), target.forbidden) if groups else frozenset()
    return Limits(graph.opset, max_rank, target.channels_last, target.last_axis, target.forbidden, support, kept)


def batch_size(graph: Graph) -> Size | None:
    first = next((value.shape[0] for value, _ in graph.main.inputs if value.shape and not value.weight), 1)
    return None if first == 1 else first


def is_safe(op_type: str, frame: Frame, layout: Layout, own: Frame | None, target: Target) -> bool:
    """Whether the target's runtimes take the operator in this layout, if they took it as it was."""
    if op_type in target.last_axis and not _is_on_the_last_axis(frame, layout):
        # Where kernels have a price, one that was off the last axis already may move as that price says.
        return bool(target.kernel_costs and own and not _is_on_the_last_axis(own, own.own_layout))
    hazards = [hazard for hazard in HAZARDS if op_type in hazard.of and not target.uses(hazard.form.name)]
    return not own or all(h.risk(frame, layout) in (None, h.risk(own, own.own_layout)) for h in hazards)


def _is_on_the_last_axis(frame: Frame, layout: Layout) -> bool:
    labels, works_on = "".join(piece.label for piece in layout), frame.signature.works_on
    return set(labels.rstrip(works_on)).isdisjoint(works_on)


def operand_storages(
    frame: Frame, layout: Layout, ports: Sequence[Port | None], max_rank: int
) -> dict[int, Order] | None:
    """By slot, unless some operand cannot be stored so."""
    storages = {}
    for slot, operand in frame.operands.items():
        port, order = ports[slot], frame.order(slot, layout)
        assert port and port.shape is not None
        stored, storage = orders.stored_shape(order, port.shape), port.storage(order)
        if stored is None or storage is None or not _keeps_scales_on_one_axis(port, storage):
            return None
        rank = len(stored if frame.signature.shapes else frame.labels(slot, layout))
        if rank > max(max_rank, len(port.shape), len(operand.sizes)):
            return None
        storages[slot] = storage
    return storages


def moves_batch(shape: Shape | None, order: Order, batch: Size | None) -> bool:
    return bool(shape and shape[0] == batch and (orders.factors(order, shape) or [None])[0] != (0, batch, 1))


def _keeps_scales_on_one_axis(port: Port, storage: Order) -> bool:
    if port.quantised_axis is None:
        return True
    parts = orders.factors(storage, port.root_shape) or ()
    places = [place for place, part in enumerate(parts) if part.axis == port.quantised_axis]
    return not places or places[-1] - places[0] == len(places) - 1
