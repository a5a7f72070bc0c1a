"""Whether a Resize is fully told by its sizes, which is all that many kernels get."""

import numpy as np

from layoutopt.graph.model import Node


def is_told_by_sizes(resize: Node, opset: int) -> bool:
    """Its scales are the ratios of its sizes, and no pixel depends on how such a ratio is rounded."""
    get, old, new = resize.attributes.get, resize.operand().shape or (), resize.result.shape or ()
    given = resize.input(2 if opset >= 11 else 1)
    scales = given.array().ravel().tolist() if given and given.is_constant else []
    axes = [axis % len(old) for axis in get("axes", range(len(old))) if old]
    scale_of = dict(zip(axes, scales, strict=False))
    way = get("coordinate_transformation_mode", "half_pixel" if opset >= 11 else "asymmetric")
    for axis, (before, after) in enumerate(zip(old, new, strict=False)):
        if not (isinstance(before, int) and isinstance(after, int) and before and after):
            continue
        if way != "align_corners" and abs(scale_of.get(axis, after / before) * before - after) > 1e-6 * after:
            return False
        if way == "pytorch_half_pixel" and after == 1 < before:  # it takes the first pixel then, not the middle
            return False
        if get("mode", "nearest") == "nearest" and _hangs_on_rounding(before, after, way):
            return False
    return True


def _hangs_on_rounding(before: int, after: int, way: str) -> bool:
    is_cornered = way == "align_corners" and min(before, after) > 1
    old, new = np.float32(before - is_cornered), np.float32(after - is_cornered)
    places, half = np.arange(after, dtype=np.float32) + np.float32(0.5 * ("half" in way)), np.float32(0.5 * is_cornered)
    spellings = places * old / new, places * (old / new), places / (new / old)
    return bool(np.ptp(np.floor(np.array(spellings[: 3 - is_cornered]) + half), axis=0).any())
