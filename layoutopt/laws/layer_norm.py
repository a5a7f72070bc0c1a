"""A spelled-out LayerNorm as one operator or, before opset 17, in the spelling that runtimes fuse."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from layoutopt.algebra.orders import invert
from layoutopt.engine import Form, Match, Node, Op, Replacement, Sketch, Stage, law
from layoutopt.engine.proofs import length, require
from layoutopt.graph.dtypes import NPU_FLOATS
from layoutopt.graph.index import Index
from layoutopt.laws.by_layout.normalising import normalised
from layoutopt.laws.moments import REDUCTIONS, SPELLED_OUT, Norm, norm_from
from layoutopt.rules.signature import NotProvenError

_FIRST_OPSET = 17
_USUAL = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"]


@law(
    Form("layer_norm", "a spelled-out LayerNorm on the last axis as one operator"),
    Op(REDUCTIONS, ...),
    "x[2,5,8] G[8] B[8]:" + SPELLED_OUT.format([-1]),
    stage=Stage.FINISH,
)
def layer_norm(m: Match, op: Sketch) -> Replacement:
    norm = norm_from(m.root, m.index)
    require(norm.axes == (norm.rank - 1,))
    return _fused(norm, op)


@law(
    Form(
        "layer_norm_anywhere",
        "a spelled-out LayerNorm as one operator, even between Transposes",
        default=False,
        keeps_in_range=True,
    ),
    Op(REDUCTIONS, ...),
    "x[2,8,5] G[8,1] B[8,1]:" + SPELLED_OUT.format([1]),
    "opset=13 x[2,8,5] G[8,1] B[8,1]:" + SPELLED_OUT.format([1]),
    stage=Stage.RECOGNISE,
)
def layer_norm_anywhere(m: Match, op: Sketch) -> Replacement:
    return _fused(norm_from(m.root, m.index), op)


def _fused(norm: Norm, op: Sketch) -> Replacement:
    (axis,) = norm.axes
    require(norm.is_per_feature, norm.x.dtype in NPU_FLOATS, not _is_fusable(norm, op.opset))
    perm = (*(other for other in range(norm.rank) if other != axis), axis)
    x = op.transpose(norm.x, perm)
    gain, shift = (np.broadcast_to(numbers.ravel(), length(x, -1)) for numbers in (norm.gain, norm.shift))
    if op.opset >= _FIRST_OPSET:
        y = op.LayerNormalization(x, gain, shift, axis=-1, epsilon=norm.epsilon)
    else:
        last = [-1 if op.opset >= 11 else norm.rank - 1]
        y = op.Add(op.Mul(normalised(op, x, last, norm.epsilon, centred=True), gain), shift)
    return {norm.result: op.transpose(y, invert(perm))}


def _is_fusable(norm: Norm, opset: int) -> bool:
    is_usual = [member.op_type for member in norm.nodes[: len(_USUAL)]] == _USUAL
    return opset < _FIRST_OPSET and is_usual and norm.axes == (norm.rank - 1,)


def fused_by_the_runtime(index: Index, uses: Callable[[str], bool]) -> set[Node]:
    """A target that pays Transposes for one operator gets that only while these nodes keep their layout."""
    nodes: set[Node] = set()
    is_wanted = uses(layer_norm_anywhere.form.name) and index.graph.opset < _FIRST_OPSET
    for mean in index.nodes(REDUCTIONS) if is_wanted else ():
        with suppress(NotProvenError):
            norm = norm_from(mean, index)
            nodes.update(norm.nodes if _is_fusable(norm, index.graph.opset) else ())
    return nodes
