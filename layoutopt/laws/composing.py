"""Linear maps compose, add up over parallel branches, and commute. Each pass that goes is one that an NPU saves."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from layoutopt.engine import Array, Constant, Form, Match, Node, Op, Replacement, Sketch, Value, law
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, proven, rank, require
from layoutopt.graph.index import Index
from layoutopt.laws.channels import scale_and_shift
from layoutopt.laws.columns import picks
from layoutopt.laws.linear import in_groups, linear_behind, linear_from, taps
from layoutopt.laws.ranges import fits_halves
from layoutopt.rules.signature import NotProvenError

_LAYERS = "MatMul Gemm Conv"
_MOST_STEPS = 6


@law(
    Form("composed", "two linear layers in a row as one", default=False),
    Op(_LAYERS, "x", ...),
    "x[2,3,4] A[4,5] B[5] C[5,2]: m = MatMul(x, A)  s = Add(m, B)  y = MatMul(s, C)",
    "x[1,4,5,5] A[4,2,3,3] B[4] C[3,4,1,1] D[3]: c = Conv<group=2, pads=[1,1,1,1]>(x, A, B)  y = Conv(c, C, D)",
    "x[1,3,5,5] A[4,3,1,1] C[4,1,3,3]: c = Conv(x, A)  y = Conv<group=4, pads=[1,1,1,1]>(c, C)",
)
def composed(m: Match, op: Sketch) -> Replacement:
    """Of two Convs, one must look at single pixels. Padding would add zeros that lack the first one's bias."""
    second, first = linear_from(m.root, m.index), linear_behind(m.x, m.index)
    require(first.product.is_a("Conv") == m.root.is_a("Conv"), m.x.dtype == TensorProto.FLOAT)
    require(second.is_per_place or (first.is_per_place and not (first.bias and second.pads)), is_finite(first.x))
    wide = first if second.is_per_place else second

    def product() -> Array:
        return np.asarray(np.einsum("om...,mi...->oi...", second.dense(), first.dense(), optimize=True))

    def bias() -> Array:
        through = second.dense().reshape(second.width, first.width, -1).sum(2) @ first.biases()
        return np.asarray(through + second.biases())

    op.require_later(lambda: fits_halves(product(), bias()))
    shift = op.table((second.width,), bias) if first.bias or second.bias else None
    weight = op.table((second.width, length(first.x, first.axis), *wide.kernel), product)
    return {second.result: wide.with_dense(op, first.x, weight, shift)}


class _Branch(NamedTuple):
    x: Value
    conv: Node | None
    gain: Array
    shift: Array


@law(
    Form("merged_branches", "a sum of Convs of one image, and of that image itself, as one Conv", default=False),
    Op("Add Sub", "a", "b"),
    "x[1,4,5,5] A[4,4,3,3] B[4] C[4,4,1,1]: p = Conv<pads=[1,1,1,1]>(x, A, B)  q = Conv(x, C)  y = Add(p, q)",
    "x[1,3,5,6] A[3,1,3,1] G[3,1,1] H[3]: p = Conv<pads=[1,0,1,0], group=3>(x, A)"
    "  n = BatchNormalization(x, H, H, H, [1.0,2.0,3.0])  d = Sub(p, n)  s = Mul(d, G)  y = Add(x, s)",
)
def merged_branches(m: Match, op: Sketch) -> Value:
    require(m.a.varies, m.b.varies, rank(m.root.result) > 2, m.a.dtype == TensorProto.FLOAT)
    require(m.a.shape == m.b.shape)
    branches = list(_branches(m.root.result, m.index, _MOST_STEPS))
    (x,), convs = {each.x for each in branches}, [linear_from(each.conv, m.index) for each in branches if each.conv]
    require(convs, is_finite(x), all(set(conv.get("dilations", [1])) == {1} for conv in convs))
    require(all(conv.get("auto_pad", "NOTSET") == "NOTSET" for conv in convs))
    axes, width, ones = rank(x) - 2, convs[0].width, (1,) * (rank(x) - 2)
    windows = [each.conv.attributes.values if each.conv else {} for each in branches]
    (strides,) = {tuple(window.get("strides", ones)) for window in windows}
    groups = int(np.gcd.reduce([conv.get("group", 1) for conv in convs]))
    leads = [np.array(window.get("pads", [0] * axes)[:axes]) for window in windows]
    sizes = [fixed_shape(each.conv.operand(1), 2) if each.conv else ones for each in branches]
    before = np.max(leads, 0)
    kernel = np.max([before - lead + size for lead, size in zip(leads, sizes, strict=True)], 0)
    after = (np.array(fixed_shape(m.root.result, 2)) - 1) * strides + kernel - before - fixed_shape(x, 2)

    def summed() -> Array:
        total = np.zeros((width, length(x, 1) // groups, *kernel))
        for (_, conv, gain, _), lead, size in zip(branches, leads, sizes, strict=True):
            own = conv.operand(1).array() if conv else np.ones((width, 1, *ones))
            own = in_groups(own, conv.attributes.get("group", 1) if conv else width, groups)
            total[taps(before - lead, before - lead + size)] += own * gain.reshape(-1, 1, *ones)
        return total

    bias = sum(each.shift for each in branches) + np.zeros(width)
    op.require_later(lambda: fits_halves(summed(), bias))
    weight = op.table((width, length(x, 1) // groups, *kernel.tolist()), summed)
    pads = [*before.tolist(), *after.clip(0).tolist()]
    return op.Conv(x, weight, bias, group=groups, strides=list(strides), pads=pads)


@law(
    merged_branches.form,
    Op("Add", "a", "b"),
    "x[3,4] A[5,4] B[5] C[4,5]: p = Gemm<transB=1>(x, A, B)  q = MatMul(x, C)  y = Add(p, q)",
    "x[3,2] A[5,2] B[5] C[2,5] H[2]: n = BatchNormalization(x, H, H, H, [1.0,2.0])  p = Gemm<transB=1>(n, A, B)"
    "  q = MatMul(x, C)  y = Add(p, q)",
)
def summed_layers(m: Match, op: Sketch) -> Value:
    layers = [linear_behind(value, m.index) for value in (m.a, m.b)]
    require(m.a.shape == m.b.shape, not any(layer.kernel for layer in layers), m.a.dtype == TensorProto.FLOAT)
    sources, gains, shifts = zip(*(_before_its_norm(layer.x, m.index) for layer in layers), strict=True)
    (x,) = set(sources)
    bias = sum(layer.biases() + layer.dense() @ shift for layer, shift in zip(layers, shifts, strict=True))
    weight = op.table(
        (layers[0].width, length(x, -1)), lambda: layers[0].dense() * gains[0] + layers[1].dense() * gains[1]
    )
    op.require_later(lambda: fits_halves(weight.array(), np.asarray(bias)))
    return layers[0].with_dense(op, x, weight, op.operand(bias, m.a.dtype))


def _before_its_norm(value: Value, index: Index) -> tuple[Value, Array, Array]:
    """Its source, with a gain and a shift for each feature."""
    node = value.producer
    if node and node.is_a("BatchNormalization") and rank(value) == 2 and index.only_reader(value):
        return scale_and_shift(node, 1)
    return value, np.ones(length(value, -1)), np.zeros(length(value, -1))


def _branches(value: Value, index: Index, steps: int) -> Iterator[_Branch]:
    """The terms of the value: each is a gain per channel times a Conv or a tensor, plus a shift."""
    node, one = value.producer, np.ones(length(value, 1))
    if node and steps and (steps == _MOST_STEPS or index.only_reader(value)):
        if node.is_a("Conv") and (layer := linear_from(node, index)).weight:
            yield _Branch(layer.x, node, one, layer.biases() if node.input(2) else 0 * one)
            return
        if node.is_a("Add", "Sub") and all(each and each.varies and each.shape == value.shape for each in node.inputs):
            yield from _branches(node.operand(), index, steps - 1)
            yield from _scaled(node.operand(1), -one if node.is_a("Sub") else one, 0 * one, index, steps)
            return
        try:
            x, gain, shift = scale_and_shift(node, 1)
        except NotProvenError:
            pass
        else:
            yield from _scaled(x, gain, shift, index, steps)
            return
    yield _Branch(value, None, one, 0 * one)


def _scaled(value: Value, gain: Array, shift: Array, index: Index, steps: int) -> Iterator[_Branch]:
    for number, each in enumerate(_branches(value, index, steps - 1)):
        yield each._replace(gain=each.gain * gain, shift=each.shift * gain + (0 if number else shift))


_JOINED = Form("parts_into_linear", "a Concat or a Slice of features inside the linear layer behind it", default=False)


@law(
    _JOINED,
    Op(_LAYERS, Op("Concat", ..., name="x"), ...),
    "a[1,2,4,4] b[1,3,4,4] W[4,5,3,3] B[4]: c = Concat<axis=1>(a, b)  y = Conv<pads=[1,1,1,1]>(c, W, B)",
    "a[2,3,2] b[2,3,3] W[5,4] B[4]: c = Concat<axis=-1>(a, b)  m = MatMul(c, W)  y = Add(m, B)",
)
def concat_into_linear(m: Match, op: Sketch) -> Replacement:
    layer, parts = linear_from(m.root, m.index), list(map(proven, m.node("x").inputs))
    require(m.setting("axis", of=m.node("x")) % rank(m.x) == layer.axis, layer.get("group", 1) == 1, parts[1:])
    spans = pairwise(accumulate((length(part, layer.axis) for part in parts), initial=0))
    weights = [op.taken(layer.weight, 1 - layer.weight_axis, np.arange(*span)) for span in spans]
    terms = [
        layer.rebuilt(op, x, w, None if k else layer.bias) for k, (x, w) in enumerate(zip(parts, weights, strict=True))
    ]
    return {layer.result: reduce(op.Add, terms)}


@law(
    _JOINED,
    Op(_LAYERS, "x", ...),
    "x[1,5,4,4] W[4,2,1,1]: s = Slice(x, [1], [3], [1])  y = Conv(s, W)",
    "x[3,4] W[4,5] B[5]: g = Gather<axis=1>(x, [2,0,3,0])  y = Gemm(g, W, B)",
)
def slice_into_linear(m: Match, op: Sketch) -> Replacement:
    picker, layer = proven(m.x.producer), linear_from(m.root, m.index)
    require(picker.is_a("Slice", "Gather"), layer.get("group", 1) == 1)
    (axis, (places,)), whole, rows = picks(picker), picker.operand(), 1 - layer.weight_axis
    require(axis == layer.axis, places.ndim == 1, is_finite(whole))
    shape = list(fixed_shape(layer.weight))
    shape[rows] = length(whole, axis)

    def spread(weight: Array) -> Array:
        wide = np.zeros(shape, weight.dtype)
        np.add.at(np.moveaxis(wide, rows, 0), places, np.moveaxis(weight, rows, 0))
        return wide

    return {layer.result: layer.rebuilt(op, whole, op.derived(layer.weight, spread, shape), layer.bias)}


_NARROWING = Form("narrowing_first", "a 1x1 Conv on the smaller side of a mean or a Resize", default=False)


@law(
    _NARROWING,
    Op("AveragePool GlobalAveragePool", Op("Conv", "x", ..., name="mixed"), ...),
    "x[1,3,4,4] W[5,3,1,1] B[5]: c = Conv(x, W, B)  y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(c)",
)
def mean_first(m: Match, op: Sketch) -> Value:
    layer = linear_from(m.node("mixed"), m.index)
    require(layer.is_per_place, not m.setting("count_include_pad") or not any(m.setting("pads", [])))
    require(not m.setting("count_include_pad") or (m.setting("auto_pad"), m.setting("ceil_mode", 0)) == ("NOTSET", 0))
    return op.like(layer.product, op.like(m.root, m.x))


@law(
    _NARROWING,
    Op("Conv", Op("Resize", "x", "roi?", Constant("scales"), ..., name="large"), ...),
    'x[1,3,4,4] W[2,3,1,1] B[2]: r = Resize<mode="linear">(x, "", [1.0,1.0,2.0,2.0])  y = Conv(r, W, B)',
)
def resize_last(m: Match, op: Sketch) -> Value:
    resize = m.node("large")
    require(linear_from(m.root, m.index).is_per_place, not resize.input(3), not resize.attributes.get("axes"))
    require(m.setting("coordinate_transformation_mode", of=resize) != "tf_crop_and_resize")
    require(m.scales.array().ravel()[:2].tolist() == [1, 1], known_shape(m.x)[:2] == known_shape(m.large)[:2])
    return op.like(resize, op.like(m.root, m.x))


@law(
    Form("token_mixing", "a linear layer across tokens as the weight times the data, with no Transpose", default=False),
    Op("MatMul", Op("Transpose", "x", name="turned"), ...),
    "x[2,3,4] W[3,5] B[5]: t = Transpose<perm=[0,2,1]>(x)  m = MatMul(t, W)  y = Add(m, B)",
    over=(False, True),
)
def token_mixing(m: Match, op: Sketch, by_ones: bool) -> Replacement:
    """A bias per row is slow to add. As one more column of the weight, it meets a row of ones."""
    layer, perm = linear_from(m.root, m.index), m.setting("perm", of=m.node("turned"))
    require(perm == [*range(rank(m.x) - 2), rank(m.x) - 1, rank(m.x) - 2], layer.bias or not by_ones)
    weight, bias = op.Transpose(layer.weight, perm=[1, 0]), layer.bias and op.reshape(layer.bias, (layer.width, 1))
    if by_ones:
        product = op.MatMul(op.Concat(weight, bias, axis=1), op.padded(m.x, -2, 0, 1, 1))
    else:
        product = op.Add(op.MatMul(weight, m.x), bias) if bias else op.MatMul(weight, m.x)
    return {layer.result: op.transpose(product, perm)}
