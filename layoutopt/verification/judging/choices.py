"""Indices that differ because the scores behind them are equal but for rounding."""

from collections.abc import Mapping

import numpy as np
import onnx

from layoutopt.interface import ports
from layoutopt.interface.ports import Values
from layoutopt.verification.judging.leeway import origin
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.scales import Scales
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.judging.twins import Twin
from layoutopt.verification.running.program import Program, integer_attribute

_CHOOSERS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}  # the output that holds the indices


def chooser(program: Program, name: str) -> onnx.NodeProto | None:
    """The ArgMax, ArgMin or TopK whose indices the tensor holds."""
    node, output = origin(program, name)
    is_chooser = node and not node.domain and _CHOOSERS.get(node.op_type) == list(node.output).index(output)
    return node if is_chooser else None


def chosen(node: onnx.NodeProto) -> tuple[str, str]:
    """The scores and the indices."""
    return node.input[0], node.output[-1]


def is_near_tie(pair: Pair, twin: Twin, want: Values, got: Values, tolerances: Mapping[str, Tolerance]) -> bool:
    ours, theirs = chooser(pair.a, twin.original), chooser(pair.b, twin.name)
    if not ours or not theirs or twin.vector is None:
        return False
    scores, indices = (want[name] for name in chosen(ours))
    expected = twin.arrange(want[twin.original], got[twin.name].shape)
    if expected.shape != got[twin.name].shape or not np.array_equal(want[twin.original].ravel(), indices.ravel()):
        return False
    places = twin.arrange(np.arange(indices.size).reshape(want[twin.original].shape)).ravel()
    picked = got[twin.name].ravel()[np.argsort(places)].astype(indices.dtype).reshape(indices.shape)
    tolerance = tolerances.get(theirs.input[0], Tolerance())
    return _picks_as_well(ours, (scores, got[theirs.input[0]]), indices, picked, tolerance)


def _picks_as_well(
    node: onnx.NodeProto, scores: tuple[np.ndarray, np.ndarray], want: np.ndarray, got: np.ndarray, tolerance: Tolerance
) -> bool:
    """Whether the second model's indices pick scores as good as the first's, and rounding explains the choice."""
    ours, theirs = scores
    if not ports.is_float(ours.dtype) or want.shape != got.shape or want.dtype != got.dtype or not ours.size:
        return False
    if np.array_equal(np.sort(ours, axis=None), np.sort(theirs, axis=None), equal_nan=True):
        return False  # the same scores call for the same choice
    axis = integer_attribute(node, "axis", -1 if node.op_type == "TopK" else 0) % ours.ndim
    if got.min() < 0 or got.max() >= ours.shape[axis] or want.size % (ours.size // ours.shape[axis]):
        return False
    shape = (*ours.shape[:axis], -1, *ours.shape[axis + 1 :])
    best, picked = (
        np.take_along_axis(ours, each.reshape(shape).astype(np.int64), axis).astype(np.float64) for each in (want, got)
    )
    rtol, scale = tolerance.relative(ours.dtype), Scales.of(best).overall
    atol = max(rtol * scale, tolerance.floor(ours.dtype, scale))
    return bool(np.isclose(picked, best, rtol, atol, equal_nan=True).all())
