"""Evens out the channels between a linear map and the layers behind it, so that one scale suits them all.

A channel is divided by a power of two in the first, and multiplied by it in the others, which changes no digit.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from layoutopt.engine.proofs import known_shape, length, proven, rank, require
from layoutopt.graph.model import RESHAPES, Array, Node, Value
from layoutopt.laws.linear import Linear, linear_from
from layoutopt.laws.pieces import Cut
from layoutopt.quantising.roles import Roles
from layoutopt.quantising.statistics import Channels, Feeds, observe
from layoutopt.quantising.store import Store
from layoutopt.rules.signature import NotProvenError

_MOST_STEPS = 4
"""Powers of two, either way. The weights have to stay within float16."""


class _Link(NamedTuple):
    maker: Node
    weight_axis: int
    layers: list[Linear]
    seen: Channels


def even_out(roles: Roles, store: Store, samples: Callable[[], Iterable[Feeds]]) -> None:
    links = []
    for node in roles.layers:
        with suppress(NotProvenError):
            links.append(_link(node, roles))
    if links:
        observe(store, {link.layers[0].x: [link.seen.add] for link in links}, samples())
    for maker, axis, layers, seen in links:
        weights = np.max([_by_input(layer, np.abs(store.array(layer.weight))) for layer in layers], 0)
        if np.all(np.isfinite(seen.largest)) and (is_used := (seen.largest > 0) & (weights > 0)).any():
            steps = np.log2(np.where(is_used, seen.largest, 1) / np.where(is_used, weights, 1)) / 2
            factors = 2 ** (is_used * np.rint(steps - np.median(steps[is_used])).clip(-_MOST_STEPS, _MOST_STEPS))
            store.scale(maker.operand(1), 1 / factors.reshape(-1, *[1] * (rank(maker.operand(1)) - 1 - axis)))
            for bias in filter(None, maker.inputs[2:]):
                store.scale(bias, 1 / factors)
            for layer in layers:
                store.scale(layer.weight, layer.by_row(factors))


def _link(maker: Node, roles: Roles) -> _Link:
    require(all(roles.index.only_reader(value) for value in maker.inputs[1:] if value))
    if maker.is_a("LayerNormalization", "RMSNormalization"):
        axis, weight_axis = rank(maker.result) - 1, 0
        require(maker.operand(1).shape == known_shape(maker.result)[-1:])
    else:
        layer = linear_from(maker, roles.index)
        axis, weight_axis = layer.axis, proven(roles.layers[maker].axis)
        require(layer.result is maker.result)
    layers = list(_layers_behind(maker.result, Cut.singly(axis, length(maker.result, axis)), roles))
    require(layers, {each.product for each in layers}.union([maker]).isdisjoint(roles.tied.values()))
    return _Link(maker, weight_axis, layers, Channels(layers[0].axis))


def _layers_behind(value: Value, cut: Cut, roles: Roles) -> Iterator[Linear]:
    """All that read its channels, through moves and Relus. Any other reader ends the attempt."""
    for node in map(proven, roles.index.data_readers(value)):
        require(node.input(0) is value)
        if node in roles.layers:
            layer = linear_from(node, roles.index)
            require(cut == Cut.singly(layer.axis, length(value, layer.axis)))
            yield layer
        elif node.is_a("Transpose"):
            yield from _layers_behind(node.result, cut.on(proven(node.attributes.get("perm")).index(cut.axis)), roles)
        else:
            require(node.is_a("Relu", "LeakyRelu", *RESHAPES))
            yield from _layers_behind(node.result, cut.reshaped(known_shape(value), known_shape(node.result)), roles)


def _by_input(layer: Linear, sizes: Array) -> Array:
    """The largest for each channel that the layer reads."""
    sizes, groups = np.moveaxis(sizes, layer.weight_axis, 0), layer.get("group", 1)
    return np.asarray(sizes.reshape(groups, layer.width // groups, sizes.shape[1], -1).max((1, 3)).ravel())
