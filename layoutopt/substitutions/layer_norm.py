"""A spelled-out LayerNorm as one operator or, before opset 17, in the spelling that runtimes fuse."""

import numpy as np

from layoutopt.algebra import orders
from layoutopt.algebra.sizes import fixed
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node, Value
from layoutopt.substitutions.moments import REDUCTIONS, Norm, norm_from
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits

_FIRST_OPSET = 17
_USUAL = ["ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"]


def _is_last(norm: Norm) -> bool:
    return norm.axes == (norm.rank - 1,)


def _find(node: Node, index: Index, limits: Limits) -> Norm | None:
    norm = norm_from(node, index)
    if not (norm and len(norm.axes) == 1 and norm.is_per_feature and _width(norm)):
        return None
    return None if _is_fusable(norm, limits) else norm


def _is_fusable(norm: Norm, limits: Limits) -> bool:
    is_usual = [member.op_type for member in norm.nodes[: len(_USUAL)]] == _USUAL
    return limits.opset < _FIRST_OPSET and is_usual and _is_last(norm)


def _fused(node: Node, index: Index, limits: Limits) -> tuple[Node, ...]:
    norm = norm_from(node, index) if limits.opset < _FIRST_OPSET else None
    return norm.nodes if norm and _is_fusable(norm, limits) else ()


def _on_the_last_axis(node: Node, index: Index, limits: Limits) -> Norm | None:
    norm = _find(node, index, limits)
    return norm if norm and _is_last(norm) else None


def _width(norm: Norm) -> tuple[int, ...] | None:
    return fixed((norm.x.shape or ())[axis] for axis in norm.axes)


def _apply(norm: Norm, editor: Editor) -> None:
    perm = (*(axis for axis in range(norm.rank) if axis not in norm.axes), *norm.axes)
    x = editor.transpose(norm.x, perm)
    gain, shift = (
        editor.array(np.broadcast_to(n.ravel(), _width(norm) or ()), x, "affine") for n in (norm.gain, norm.shift)
    )
    if editor.opset >= _FIRST_OPSET:
        result = editor.add("LayerNormalization", [x, gain, shift], shape=x.shape, axis=-1, epsilon=norm.epsilon)
    else:
        scaled = editor.add("Mul", [_spelled_out(x, norm.epsilon, editor), gain])
        result = editor.add("Add", [scaled, shift], shape=x.shape)
    editor.replace(norm.result, editor.transpose(result, orders.invert(perm)))


def _spelled_out(x: Value, epsilon: float, editor: Editor) -> Value:
    last = [-1 if editor.opset >= 11 else len(x.shape or ()) - 1]
    centred = editor.add("Sub", [x, editor.on_axes("ReduceMean", x, last)])
    variance = editor.on_axes("ReduceMean", editor.add("Pow", [centred, editor.scalar(2, x.dtype, "two")]), last)
    spread = editor.add("Sqrt", [editor.add("Add", [variance, editor.scalar(epsilon, x.dtype, "epsilon")])])
    return editor.add("Div", [centred, spread])


LAYER_NORM = Substitution(
    family=Family("layer_norm", "a spelled-out LayerNorm on the last axis as one operator"),
    at=REDUCTIONS,
    find=_on_the_last_axis,
    apply=_apply,
    introduces=("LayerNormalization", *_USUAL, "Mul"),
    stage=Stage.LATE,
)
LAYER_NORM_ANYWHERE = Substitution(
    family=Family(
        "layer_norm_anywhere", "a spelled-out LayerNorm as one operator, even between Transposes", default=False
    ),
    at=REDUCTIONS,
    find=_find,
    apply=_apply,
    pins=_fused,
    introduces=(*LAYER_NORM.introduces, "Transpose"),
)
