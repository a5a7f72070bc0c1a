"""A Resize that the target refuses. It treats each axis by itself, and is linear in its data."""

import numpy as np

from layoutopt.engine import Match, Op, Sketch, Value
from layoutopt.engine.proofs import fixed_shape, known_shape, length, rank, require
from layoutopt.graph.dtypes import FLOATS
from layoutopt.laws.lowering import lowering
from layoutopt.laws.upsampling import repeated

_LONGEST_AXIS = 2048
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")


def _scales(m: Match) -> dict[int, float]:
    """Of the axes that change."""
    require(m.opset >= 11, m.setting("coordinate_transformation_mode") != "tf_crop_and_resize")
    require(m.setting("keep_aspect_ratio_policy", "stretch") == "stretch")
    axes = [axis % rank(m.x) for axis in m.setting("axes") or range(rank(m.x))]
    if scales := m.setting("scales"):
        require(np.ndim(scales) == 1)
        return {axis: scale for axis, scale in zip(axes, scales, strict=True) if scale != 1}
    old, new = known_shape(m.x), known_shape(m.root.result)
    return {axis: length(m.root.result, axis) / length(m.x, axis) for axis in axes if old[axis] != new[axis]}


@lowering(
    "resize_by_axis",
    "one constant matrix per axis or, where it only repeats pixels, a plain Resize of an image",
    Op("Resize", "x", ...),
    'forbid=Resize x[1,2,8,6]: y = Resize<mode="linear", antialias=1>(x, "", "", [1,2,3,4])',
    'forbid=Resize x[1,2,5,6]: y = Resize<mode="cubic">(x, "", [1.0,1.0,1.5,0.7])',
    'base=qnn x[1,2,3,2,4]: y = Resize(x, "", [1.0,1.0,2.0,3.0,2.0])',
)
def resize_by_axis(m: Match, op: Sketch) -> Value:
    x, scales = m.x, _scales(m)
    if _only_repeats(m, scales) and m.limits.support.ways("Resize"):
        return repeated(x, {axis: int(scale) for axis, scale in scales.items()}, op)
    require(x.dtype in FLOATS, scales)
    for axis, scale in sorted(scales.items(), key=lambda entry: entry[1]):
        size, new = length(x, axis), length(m.root.result, axis)
        require(max(size, new) <= _LONGEST_AXIS)
        wanted = {"scales": [1.0, 1.0, 1.0, scale]} if m.setting("scales") else {"sizes": [1, 1, size, new]}
        names = ("antialias", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside", "mode")
        settings = {name: m.setting(name) for name in (*names, "nearest_mode")}
        empty = {} if m.opset >= 13 else {"roi": np.empty(0, np.float32), "scales": np.empty(0, np.float32)}
        matrix = op.Resize(np.eye(size)[None, None], **empty | wanted, **settings)
        x = op.product_along(x, axis, op.computed(matrix).reshape(size, new))
    return op.reshape(x, fixed_shape(m.root.result))


def _only_repeats(m: Match, scales: dict[int, float]) -> bool:
    way, rounding = m.setting("coordinate_transformation_mode"), m.setting("nearest_mode")
    is_aligned = rounding.startswith("round") if way in _CENTRED else (way, rounding) == ("asymmetric", "floor")
    return m.setting("mode") == "nearest" and is_aligned and all(scale % 1 == 0 for scale in scales.values())
