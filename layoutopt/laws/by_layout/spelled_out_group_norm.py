"""InstanceNormalization or GroupNormalization on any axes, as reductions.

PyTorch writes its GroupNorm as an InstanceNormalization between two Reshapes. Channels-last, the axis that it
normalises lies in two pieces, one on each side of the groups.
"""

from layoutopt.algebra.sizes import product, quotient
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import image_of, is_plain_float, with_calls
from layoutopt.laws.by_layout.normalising import INTRODUCES, first_input_normalised
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image, dtypes = image_of(node), {value and value.dtype for value in node.inputs}
    if len(node.inputs) != 3 or len(dtypes) > 1 or not dtypes <= FLOATS or not is_plain_float(node):
        return []
    if image.op_type == "InstanceNormalization":
        labels, within, shape, vector = image.labels(), image.space, tuple(image.sizes.values()), image.per_channel
    else:
        groups = node.attributes.get("num_groups", 0)
        if not (members := quotient(image.sizes["c"], groups)):
            return []
        area = product(image.sizes[label] for label in image.space)
        labels, within, sizes = (
            image.labels("gc", "X"),
            "cX",
            {"n": image.sizes["n"], "g": groups, "c": members, "X": area},
        )
        scaled = "gc" if limits.opset >= 21 else "g"
        shape, vector = tuple(sizes[a] for a in labels), tuple(sizes[a] if a in scaled else 1 for a in labels)
    if not within or any(value and value.shape != (product(vector),) for value in node.inputs[1:]):
        return []
    shapes = tuple(enumerate([shape, vector, vector, shape]))
    return [Signature((labels,) * 3, (labels,), kernel="group_statistics", works_on=within, cut_shapes=shapes)]


def _emit(emitter: Emitter) -> Value:
    x, gain, shift = first_input_normalised(emitter, centred=True), emitter.node.operand(1), emitter.node.operand(2)
    if not _is_all(gain, 1):
        x = emitter.builder.add("Mul", [x, emitter.operand(1)])
    if not _is_all(shift, 0):
        x = emitter.builder.add("Add", [x, emitter.operand(2)])
    return emitter.adopt(x)


def _is_all(value: Value, number: int) -> bool:
    return value.is_constant and bool((value.array() == number).all())


SPELLED_OUT_GROUP_NORM = LayoutLaw(
    form=Form("spelled_out_group_norm", "an instance or group normalisation off the last axes, as reductions"),
    of=with_calls("InstanceNormalization", "GroupNormalization"),
    signatures=_signatures,
    emit=_emit,
    introduces=(*INTRODUCES, "Reshape"),
    disruption=lambda frame, layout: 4,
)
