"""A Conv or pool on channels in any order, or on swapped spatial axes. Its weights and attributes follow."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import Image, image_of, is_stored, with_calls
from layoutopt.rules.signature import Signature, shape_of

# The slot of the kernel, and those of the vectors with an element per output channel.
_CONVOLUTIONS = {"Conv": (1, [2]), "ConvTranspose": (1, [2]), "ConvInteger": (1, [3]), "QLinearConv": (3, [4, 5, 8])}
_POOLS = ("AveragePool", "LpPool", "MaxPool")
_PER_AXIS = ("dilations", "kernel_shape", "output_padding", "output_shape", "strides")


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image = image_of(node)
    if any(len(node.attributes.get(name, image.space)) != len(image.space) for name in _PER_AXIS):
        return []
    inputs: list[str | None] = [image.labels(), *[None] * len(node.inputs[1:])]
    made, whole = "c", "nu" + image.space
    if image.op_type in _CONVOLUTIONS:
        kernel, vectors = _CONVOLUTIONS[image.op_type]
        if not is_stored(node.operand(kernel)):
            return []
        made, pair, fixed = _channels(node, image, kernel)
        inputs = [made if slot in vectors else labels for slot, labels in enumerate(inputs)]
        inputs[kernel], whole = pair + image.space, whole + fixed
    signature = Signature(tuple(inputs), (image.labels(made),), whole=whole)
    channels = "".join(f"({label})" for label in "ocu" if label in "".join(filter(None, inputs)) + made)
    in_order, swapped = (f"[{image.labels(channels, space)}]" for space in (image.space, f"({image.space})"))
    return [
        signature._replace(grouping=in_order),
        signature._replace(grouping=swapped, kernel="swapped_window", works_on=image.space),
    ]


def _channels(node: Node, image: Image, kernel: int) -> tuple[str, str, str]:
    """The labels of the result's channels, of the kernel's first two axes, and of the channels that stay in order."""
    group, is_transposed = node.attributes.get("group", 1), image.op_type == "ConvTranspose"
    if group == 1:
        return "o", "co" if is_transposed else "oc", ""
    if shape_of(node, kernel)[:2] == (group, 1):
        return "c", "cu", ""
    return "o", "cu" if is_transposed else "ou", "co"


def _emit(emitter: Emitter) -> list[Value | None]:
    node, image = emitter.node, image_of(emitter.node)
    kernel = _CONVOLUTIONS[image.op_type][0] if image.op_type in _CONVOLUTIONS else None
    inputs = [
        _kernel(emitter, slot) if slot == kernel else v and emitter.operand(slot) for slot, v in enumerate(node.inputs)
    ]
    axes = [image.space.index(label) for label in emitter.frame.labels(0, emitter.layout) if label in image.space]
    picks = dict.fromkeys(_PER_AXIS, axes) | {"pads": axes + [axis + len(axes) for axis in axes]}
    changes = {name: [old[at] for at in picks[name]] for name in picks if (old := node.attributes.get(name))}
    return emitter.repeat(inputs, emitter.result_shape, **changes)


def _kernel(emitter: Emitter, slot: int) -> Value:
    first, second, *_ = emitter.frame.operands[slot].sizes
    layout = tuple(sorted(emitter.layout, key=lambda piece: (piece.label != first, piece.label != second)))
    return emitter.weight(slot, layout, emitter.frame.shape(slot, layout))


PERMUTED_WINDOW = LayoutLaw(
    form=Form("permuted_window", "a Conv or pool on shuffled channels or swapped spatial axes"),
    of=with_calls(*_CONVOLUTIONS, *_POOLS),
    signatures=_signatures,
    emit=_emit,
    introduces=(),
    disruption=lambda frame, layout: 1,
)
