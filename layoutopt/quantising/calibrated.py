"""A float model that has seen the samples: a grid for each tensor, and integers for each weight, at any width."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from layoutopt.engine.proofs import scalar_of
from layoutopt.graph.model import RESHAPES, Array, Node, Value
from layoutopt.quantising import rounding
from layoutopt.quantising.masks import MARGIN
from layoutopt.quantising.roles import NORMS, Roles
from layoutopt.quantising.statistics import Channels, Feeds, Grid, Spread, observe
from layoutopt.quantising.store import Store

log = logging.getLogger(__name__)
_SIGNED = {4: ml_dtypes.int4, 8: np.int8, 16: np.int16}
_LARGEST_BIAS, _DEEPEST_COMPENSATION = 2**30, 4096


class Rounded(NamedTuple):
    """A weight as integers."""

    name: str
    scales: Array
    zero: Array
    bias: Array | None
    """Corrected for what the rounding adds to the mean of the result."""


class Calibrated:
    def __init__(self, roles: Roles, store: Store, samples: Iterable[Feeds]) -> None:
        self.roles, self.store = roles, store
        roots = dict.fromkeys(root for node in roles.slots for root in roles.tensors(node))
        self.spreads = {root: Spread(root in roles.masks.tensors) for root in roots}
        self._fellows = defaultdict[Hashable, list[Node]](list)
        """The layers that read the same data."""
        for node, layer in roles.layers.items():
            self._fellows[_data_of(node, layer.input_axis)].append(node)
        self._inputs = {nodes[0]: self._channels(nodes[0]) for nodes in self._fellows.values()}
        watchers = defaultdict[Value, list[Callable[[Array], None]]](list)
        for root, spread in self.spreads.items():
            if root.is_constant:
                spread.add(store.array(root))
            else:
                watchers[root].append(spread.add)
        for node, channels in self._inputs.items():
            watchers[node.operand()] += [channels.add] if channels else []
        observe(store, watchers, samples)
        scores = [self.spreads[value] for value in roles.masks.scores if value in self.spreads]
        self.depth = float(np.ceil(max((each.high - each.low for each in scores), default=0) + MARGIN))
        """How far below the other values a mask saturates."""
        self._grids: dict[tuple[Value, int], Grid] = {}
        self._rounded: dict[tuple[Node, int], Rounded] = {}

    def is_bounded(self, part: Value | Node) -> bool:
        if isinstance(part, Value):
            return self.spreads[part].is_bounded and bool(self.spreads[part].counts.any() or part.is_constant)
        return all(
            np.isfinite(self.store.array(value)).all() for value in part.inputs[1:] if value and value.is_constant
        )

    def grid(self, value: Value, bits: int) -> Grid:
        if (key := (self.roles.root(value), bits)) not in self._grids:
            self._grids[key] = Grid.over(*self._range(*key), bits)
        return self._grids[key]

    def signed_grid(self, value: Value) -> Grid:
        low, high = self._range(self.roles.root(value), 16)
        return Grid.signed(max(-low, high))

    def _range(self, root: Value, bits: int) -> tuple[float, float]:
        spread, maker, masks = self.spreads[root], root.producer, self.roles.masks
        if spread.is_masked:
            return spread.low - (MARGIN if root in masks.scores else self.depth), spread.high * (1 + (bits > 8))
        if root.is_constant:
            return spread.low, spread.high
        if maker and bits > 8 and maker.op_type in self.roles.settings.fixed_ranges:
            return self.roles.settings.fixed_ranges[maker.op_type]
        low, high = spread.range_for(bits)
        ceiling = scalar_of(maker.input(2)) if maker and maker.is_a("Clip") else None
        return low, min(high, 1 if maker and maker.is_a("Softmax") else high if ceiling is None else ceiling)

    def rounded(self, node: Node, bits: int) -> Rounded:
        if (node, bits) not in self._rounded:
            fellows = self._fellows[_data_of(node, self.roles.layers[node].input_axis)]
            channels = self._inputs[fellows[0]]
            is_shared = (
                bits < 16 and channels and channels.has_products and not set(fellows) & {*self.roles.tied.values()}
            )
            together = [each for each in fellows if _is_plain(each, self.roles)] if is_shared else []
            self._round(together if node in together else [node], bits, channels, node in together)
        return self._rounded[node, bits]

    def _round(self, nodes: list[Node], bits: int, channels: Channels | None, compensates: bool) -> None:
        weights = [self.store.array(node.operand(1)) for node in nodes]
        axes = [self.roles.layers[node].axis for node in nodes]
        turned = [
            weight[None] if axis is None else np.moveaxis(weight, axis, 0)
            for weight, axis in zip(weights, axes, strict=True)
        ]
        rows = np.concatenate([each.reshape(len(each), -1) for each in turned])
        products = channels.products if channels and compensates else None
        scales = rounding.scales_for(rows, bits, None if products is None else products.diagonal())
        floors = [self._least_scales(node, len(each)) for node, each in zip(nodes, turned, strict=True)]
        scales = np.maximum(scales, np.concatenate(floors)).astype(np.float32)
        codes = (
            rounding.nearest(rows, scales, bits)
            if products is None
            else rounding.compensated(rows, scales, bits, products)
        )
        errors, start = codes * scales[:, None] - rows, 0
        for node, axis, own in zip(nodes, axes, turned, strict=True):
            span = slice(start, start := start + len(own))
            zero = np.array(128, np.uint8) if bits == 8 and node.is_a(*NORMS) else np.zeros((), _SIGNED[bits])
            array = (codes[span].reshape(own.shape) + int(zero)).astype(np.int16).astype(zero.dtype)
            array = array[0] if axis is None else np.moveaxis(array, 0, axis)
            array = array[..., 0, 0] if node in self.roles.tied.values() else array
            name = self.store.put(f"{node.result.name}_weight{bits}", np.ascontiguousarray(array))
            bias = self._corrected_bias(node, errors[span].reshape(own.shape), channels)
            self._rounded[node, bits] = Rounded(name, scales[span].reshape(() if axis is None else -1), zero, bias)

    def _least_scales(self, node: Node, count: int) -> Array:
        """The bias has the product of both scales, and must fit 32 bits."""
        sizes = np.abs(self.store.array(bias)) if (bias := node.input(2)) else np.zeros(1)
        least = sizes / (_LARGEST_BIAS * self.grid(node.operand(), 16).scale)
        return np.asarray(least if len(least) == count else np.full(count, least.max()))

    def _corrected_bias(self, node: Node, errors: Array, channels: Channels | None) -> Array | None:
        bias = self.store.array(node.operand(2)) if node.input(2) else None
        if bias is None or not (channels and channels.count) or self.roles.layers[node].axis is None:
            return bias
        if node.is_a("ConvTranspose"):
            return bias
        means = (channels.sums / channels.count).reshape(groups := node.attributes.get("group", 1), -1)
        by_input = errors.reshape(groups, len(errors) // groups, means.shape[1], -1).sum(3)
        return np.asarray(bias - np.einsum("goi,gi->go", by_input, means).ravel(), np.float32)

    def _channels(self, node: Node) -> Channels | None:
        layer = self.roles.layers[node]
        return None if layer.axis is None else Channels(layer.input_axis, _is_plain(node, self.roles))


def _is_plain(node: Node, roles: Roles) -> bool:
    """A matrix that sums over all channels of one place."""
    axis, shape = roles.layers[node].axis, node.operand(1).shape or ()
    if axis is None or node.is_a("ConvTranspose") or node.attributes.get("group", 1) > 1:
        return False
    depth = shape[1 - axis]
    return set(shape[2:]) <= {1} and isinstance(depth, int) and 1 < depth <= _DEEPEST_COMPENSATION


def _data_of(node: Node, axis: int) -> Hashable:
    value, moves = node.operand(), list[Hashable]()
    while value.producer and value.producer.is_a("Transpose", *RESHAPES):
        moves.append((value.producer.attributes.key, value.shape))
        value = value.producer.operand()
    return value, axis, *moves
