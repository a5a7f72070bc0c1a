"""A bias that is added behind a Conv and a Squeeze, as the Conv's own.

That is how TensorFlow's Conv1D arrives. tract fuses the three itself, and fails if the bias is then on axis 1.
"""

from typing import NamedTuple

import numpy as np

from layoutopt.files import Weight
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.matching import constant, matches, op
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import shape_of
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

_BIASED = op("Add", op("Squeeze Reshape", op("Conv", name="conv"), name="squeezed"), constant("bias"))


class _Finding(NamedTuple):
    conv: Node
    squeeze: Node
    bias: Value
    total: Value


def _find(add: Node, index: Index, limits: Limits) -> _Finding | None:
    for match in matches(_BIASED, add.result):
        conv, squeeze, bias = match.node("conv"), match.node("squeezed"), match["bias"]
        image, shape = shape_of(squeeze), add.result.shape or ()
        if conv.input(2) or shape != squeeze.result.shape or shape[:2] != image[:2]:
            continue
        per_channel = (1, image[1], *[1] * (len(shape) - 2))
        if bias.shape in (per_channel, per_channel[1:]) and index.is_closed(match.nodes, [add.result]):
            return _Finding(conv, squeeze, bias, add.result)
    return None


def _apply(found: _Finding, editor: Editor) -> None:
    conv, squeeze, bias, total = found
    editor.set_input(conv, 2, editor.weight("layoutopt_bias", Weight.of(np.ravel(bias.array()))))
    editor.disown(conv.result, "biased")
    editor.disown(squeeze.result, "biased")
    editor.replace(total, editor.add(squeeze.op_type, squeeze.inputs, shape=total.shape, **squeeze.attributes.values))


BIAS_INTO_CONV = Substitution(
    family=Family("bias_into_conv", "a bias behind a Conv and a Squeeze, inside the Conv"),
    at=("Add",),
    find=_find,
    apply=_apply,
)
