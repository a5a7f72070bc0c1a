"""A Resize that the target refuses. It treats each axis by itself, and is linear in its data."""

from collections.abc import Iterator

import numpy as np

from layoutopt.engine import Array, Match, Op, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, is_finite, known_shape, length, proven, rank, require
from layoutopt.graph.dtypes import FLOATS
from layoutopt.laws.lowering import lowering
from layoutopt.laws.upsampling import repeated

_LONGEST_AXIS = 2048
_RESIZE = Op("Resize Upsample", "x", ...)
_WAY = "coordinate_transformation_mode"
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")
_USUAL_ROUNDINGS = {"asymmetric": "floor", "half_pixel": "round_prefer_ceil", "align_corners": "round_prefer_ceil"}


@lowering(
    "nearest_pixels",
    "a Resize in a usual mode that picks the same pixels, or Slices and Gathers",
    _RESIZE,
    'base=qnn x[1,2,3,2,4]: y = Resize(x, "", [1.0,1.0,2.0,3.0,2.0])',
    'base=qnn x[1,2,6,8]: y = Resize(x, "", [1.0,1.0,0.5,0.5])',
    'base=qnn x[1,2,5,8]: y = Resize<nearest_mode="ceil">(x, "", [1.0,1.0,1.7,0.25])',
    "forbid=Upsample opset=9 x[1,2,5,4]: y = Upsample(x, [1.0,1.0,1.7,1.5])",
)
def nearest_pixels(m: Match, op: Sketch) -> Value:
    x, scales = m.x, scales_of(m)
    require(m.setting("mode") == "nearest")
    if _only_repeats(m, scales) and m.limits.support.ways("Resize") and x.dtype in FLOATS:
        return repeated(x, {axis: int(scale) for axis, scale in scales.items()}, op)
    picks = {axis: resized_lines(np.arange(length(x, axis))[None], axis, m, op)[0].astype(int) for axis in scales}
    if same := next(_same_in_a_usual_mode(picks, m, op), None):
        return same
    for axis in sorted(scales, key=scales.__getitem__):
        x = op.taken(x, axis, picks[axis])
    return x


@lowering(
    "resize_by_planes",
    "a Resize of each plane, and one across the planes",
    _RESIZE,
    'base=qnn x[2,2,3,4,5]: e = Exp(x)  y = Resize<mode="linear">(e, "", "", [2,2,5,8,4])',
)
def resize_by_planes(m: Match, op: Sketch) -> Value:
    batch, (channels, depth, height, width) = known_shape(m.x)[0], fixed_shape(m.x, 1)
    scales, (planes, rows, columns) = scales_of(m), fixed_shape(m.root.result, 2)
    require(m.setting("mode") == "linear", min(scales) >= 2, _keeps_no_size(m, scales))
    x = op.reshape(m.x, (batch, channels * depth, height, width))
    x = _of_an_image(x, {2: 3, 3: 4}, m, op) if scales.keys() - {2} else x
    x = op.reshape(x, (batch, channels, depth, rows * columns))
    x = _of_an_image(x, {2: 2}, m, op) if 2 in scales else x
    return op.reshape(x, (batch, channels, planes, rows, columns))


@lowering(
    "resize_by_axis",
    "one constant matrix per axis",
    _RESIZE,
    'forbid=Resize x[1,2,8,6]: y = Resize<mode="linear", antialias=1>(x, "", "", [1,2,3,4])',
    'forbid=Resize x[1,2,5,6]: y = Resize<mode="cubic">(x, "", [1.0,1.0,1.5,0.7])',
    'forbid=Resize x[1,1,5,6]: y = Resize<mode="linear">(x, "", [1.0,1.0,1.1,2.0])',
)
def resize_by_axis(m: Match, op: Sketch) -> Value:
    x, scales = m.x, scales_of(m)
    require(x.dtype in FLOATS, m.setting("mode") != "nearest", is_finite(x))
    require(m.setting("mode") != "cubic" or _keeps_no_size(m, scales))  # kernels differ on whether to skip that axis
    for axis in sorted(scales, key=scales.__getitem__):
        require(max(length(x, axis), length(m.root.result, axis)) <= _LONGEST_AXIS)
        x = op.product_along(x, axis, resized_lines(np.eye(length(x, axis)), axis, m, op))
    return op.reshape(x, fixed_shape(m.root.result))


def scales_of(m: Match) -> dict[int, float]:
    """Of the axes that change. Where no size does, runtimes differ on whether anything happens."""
    require(m.setting(_WAY) != "tf_crop_and_resize", m.setting("keep_aspect_ratio_policy", "stretch") == "stretch")
    old, new = known_shape(m.x), known_shape(m.root.result)
    require(old != new, 0 not in new)
    axes = [axis % rank(m.x) for axis in m.setting("axes") or range(rank(m.x))]
    if scales := m.setting("scales"):
        require(np.ndim(scales) == 1)
        return {axis: scale for axis, scale in zip(axes, scales, strict=True) if scale != 1}
    return {axis: length(m.root.result, axis) / length(m.x, axis) for axis in axes if old[axis] != new[axis]}


def _keeps_no_size(m: Match, scales: dict[int, float]) -> bool:
    return all(length(m.x, axis) != length(m.root.result, axis) for axis in scales)


def _only_repeats(m: Match, scales: dict[int, float]) -> bool:
    way, rounding = m.setting(_WAY), m.setting("nearest_mode")
    is_aligned = rounding.startswith("round") if way in _CENTRED else (way, rounding) == ("asymmetric", "floor")
    return is_aligned and all(scale % 1 == 0 for scale in scales.values())


def _of_an_image(image: Value, axes: dict[int, int], m: Match, op: Sketch, rows: int = 1, **changes: str) -> Value:
    """The root on another tensor. `axes` says for which of the root's axes each of the image's stands."""
    scales, sizes = [1.0, 1.0, float(rows), 1.0], list(fixed_shape(image))
    sizes[2] *= rows
    for own, axis in axes.items():
        scales[own], sizes[own] = scales_of(m).get(axis, 1.0), length(m.root.result, axis)
    names = ("antialias", _WAY, "cubic_coeff_a", "exclude_outside", "mode", "nearest_mode")
    settings = {name: m.setting(name) for name in names} | changes
    empty = dict.fromkeys(["roi", "scales"], np.empty(0, np.float32)) if m.opset in (11, 12) else {}
    wanted = {"scales": scales} if m.setting("scales") and not changes else {"sizes": sizes}
    return op.several(1, m.root.op_type, image, **empty | wanted, **settings)[0]


def resized_lines(lines: Array, axis: int, m: Match, op: Sketch, **changes: str) -> Array:
    """What the root does to lines along this axis. The row is doubled, as a Resize that keeps all sizes is idle."""
    image = op.operand(lines.astype(np.float32)[None, :, None])
    return op.computed(_of_an_image(image, {3: axis}, m, op, rows=2, **changes))[0, :, 0]


def _same_in_a_usual_mode(picks: dict[int, Array], m: Match, op: Sketch) -> Iterator[Value]:
    is_image = rank(m.x) == 4 and picks.keys() <= {2, 3} and m.opset >= 11
    for way, rounding in _USUAL_ROUNDINGS.items() if is_image else ():
        mode = {_WAY: way, "nearest_mode": rounding}
        same = _of_an_image(m.x, {2: 2, 3: 3}, m, op, 1, **mode)
        if not m.limits.support.refusal(proven(same.producer)) and all(
            np.array_equal(at, resized_lines(np.arange(length(m.x, axis))[None], axis, m, op, **mode)[0])
            for axis, at in picks.items()
        ):
            yield same
