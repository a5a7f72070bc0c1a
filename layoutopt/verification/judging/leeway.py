"""How far rounding can move a tensor, given the operators that compute it."""

from collections.abc import Container, Mapping

import numpy as np
import onnx

from layoutopt.interface import ports
from layoutopt.verification.judging.tolerance import Tolerance, default_rtol
from layoutopt.verification.running.program import MOVERS, Program

_SUMS = frozenset({"ReduceSum", "ReduceMean", "GlobalAveragePool", "AveragePool"})
_SUM_NOISE = 1e-2  # of the tolerance on the terms


def tolerances(program: Program, elements: Mapping[str, int], exact: Container[str]) -> dict[str, Tolerance]:
    """For each tensor, what it goes through on its way from the inputs and the `exact` tensors."""
    found: dict[str, Tolerance] = {}
    for node, operands in zip(program.nodes, program.operands, strict=True):
        inherited = [found[name] for name in operands if name in found and name not in exact]
        dtypes = [ports.numpy_type(elements[name]) for name in operands if name in elements]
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
    node = origin(program, name)[0]
    return node.input[0] if node and node.op_type in _SUMS else None


def noise_of_sum(program: Program, name: str, terms: np.ndarray, total: np.ndarray) -> float:
    """Terms that cancel leave a sum that is all rounding, so its own size says nothing about the error to expect."""
    node = origin(program, name)[0]
    if not node or not ports.is_float(terms.dtype) or not total.size:
        return 0.0
    sizes = np.abs(terms[np.isfinite(terms)])
    count = terms.size / total.size if node.op_type == "ReduceSum" else 1
    return _SUM_NOISE * default_rtol(terms.dtype) * count * float(sizes.mean(dtype=np.float64)) if sizes.size else 0.0


def origin(program: Program, name: str) -> tuple[onnx.NodeProto | None, str]:
    """The node that computed the tensor's elements, and its output that holds them."""
    node = program.producer(name)
    for _ in program.nodes:  # bounded, in case of a cycle
        if not node or (node.op_type not in MOVERS and node.op_type != "Cast"):
            break
        name = node.input[0]
        node = program.producer(name)
    return node, name
