"""How far rounding can move a tensor, given the operators that compute it."""

from collections.abc import Container, Mapping

import numpy as np
import onnx

from layoutopt.interface import ports
from layoutopt.verification.judging.closeness import Tolerance, default_rtol
from layoutopt.verification.running.program import MOVERS, Program, integer_attribute

_SUMS = frozenset({"ReduceSum", "ReduceMean", "GlobalAveragePool", "AveragePool"})
_CHOOSERS = {"ArgMax": 0, "ArgMin": 0, "TopK": 1}  # the output that holds the indices
_SUM_NOISE = 1e-2  # of the tolerance on the terms


def tolerances(program: Program, elements: Mapping[str, int], exact: Container[str]) -> dict[str, Tolerance]:
    """For each tensor, what it goes through on its way from the inputs and the `exact` tensors."""
    found: dict[str, Tolerance] = {}
    for node, operands in zip(program.nodes, program.operands, strict=True):
        inherited = [found[name] for name in operands if name in found and name not in exact]
        dtypes = [
            np.dtype(onnx.helper.tensor_dtype_to_np_dtype(elements[name])) for name in operands if name in elements
        ]
        coarse = [default_rtol(dtype) for dtype in dtypes if ports.is_float(dtype) and dtype.itemsize < 4]
        is_computed = node.op_type not in MOVERS and node.op_type not in ("Cast", "DequantizeLinear")
        # Narrow operands cost precision where they are computed with, or where they are rounded results themselves.
        coarse = coarse if is_computed or inherited else []
        quantises = node.op_type.endswith("QuantizeLinear") or node.op_type.startswith(("QLinear", "QGemm", "DynamicQ"))
        tolerance = Tolerance(
            coarsest_rtol=max([0.0, *coarse, *(each.coarsest_rtol for each in inherited)]),
            quantisations=quantises + max((each.quantisations for each in inherited), default=0),
        )
        found |= {name: tolerance for name in node.output if name in program.varying}
    return found


def summed_tensor(program: Program, name: str) -> str | None:
    node = _origin(program, name)[0]
    return node.input[0] if node and node.op_type in _SUMS else None


def noise_of_sum(program: Program, name: str, terms: np.ndarray, total: np.ndarray) -> float:
    """Terms that cancel leave a sum that is all rounding, so its own size says nothing about the error to expect."""
    node = _origin(program, name)[0]
    if not node or not ports.is_float(terms.dtype) or not total.size:
        return 0.0
    sizes = np.abs(terms[np.isfinite(terms)])
    count = terms.size / total.size if node.op_type == "ReduceSum" else 1
    return _SUM_NOISE * default_rtol(terms.dtype) * count * float(sizes.mean(dtype=np.float64)) if sizes.size else 0.0


def chooser(program: Program, name: str) -> onnx.NodeProto | None:
    """The ArgMax, ArgMin or TopK whose indices the tensor holds."""
    node, output = _origin(program, name)
    is_chooser = node and not node.domain and _CHOOSERS.get(node.op_type) == list(node.output).index(output)
    return node if is_chooser else None


def is_near_tie(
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
    rtol, atol = tolerance.bounds(ours)
    return bool(np.isclose(picked, best, rtol, atol, equal_nan=True).all())


def _origin(program: Program, name: str) -> tuple[onnx.NodeProto | None, str]:
    """The node that computed the tensor's elements, and its output that holds them."""
    node = program.producer(name)
    for _ in program.nodes:  # bounded, in case of a cycle
        if not node or (node.op_type not in MOVERS and node.op_type != "Cast"):
            break
        name = node.input[0]
        node = program.producer(name)
    return node, name
