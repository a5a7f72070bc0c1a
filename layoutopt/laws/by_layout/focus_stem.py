"""A Conv on blocks of pixels that were stacked as channels, as one with a larger kernel and stride on the pixels."""

from layoutopt.algebra.sizes import Shape, Size
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import blocks, image_of, is_everywhere, is_stored, with_calls
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image, get = image_of(node), node.attributes.get
    is_dense = get("group", 1) == 1 and is_everywhere(node, "dilations", 1) and is_stored(node.operand(1))
    if not is_dense or get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or len(image.space) < 2:
        return []
    inputs, grouping = (image.labels(), "oc" + image.space, "o"), image.labels("(o)", f"(c{image.space})")
    return [Signature(inputs, (image.labels("o"),), whole="n" + image.space, grouping=f"[{grouping}]")]


def _blocks(frame: Frame, layout: Layout) -> tuple[Size, Shape, Shape] | None:
    """None unless each spatial axis has its blocks, and all are in their old order."""
    space, found = "".join(frame.operands[1].sizes)[2:], blocks(frame.axes(0, layout)[1:], "c")
    if not found or len(found[1]) != len(space) or frame.labels(0, layout).replace("c", "") != "n" + space:
        return None
    channels, counts, block = found
    if frame.labels(frame.first_output, layout)[-1] != "o":
        return found
    return (block[-1], counts, (*block[:-1], 1)) if channels == 1 else None


def _emit(emitter: Emitter) -> list[Value | None]:
    found, image, get = _blocks(emitter.frame, emitter.layout), image_of(emitter.node), emitter.node.attributes.get
    assert found
    channels, counts, block = found

    def scaled(sizes: Shape) -> Shape:
        return tuple(size * block[axis % len(block)] for axis, size in enumerate(sizes))

    width, _, *window = emitter.frame.operands[1].sizes.values()
    pieces = [piece for piece in emitter.layout if piece.label in "c" + image.space]
    if image.channels_last:
        cut = max(at for at, piece in enumerate(pieces) if piece.label != "c") + 1
        pieces = pieces[cut:] + pieces[:cut]
    layout = (*(piece for piece in emitter.layout if piece.label == "o"), *pieces)
    sizes = {"n": image.sizes["n"], "c": channels, **dict(zip(image.space, scaled(counts), strict=True))}
    inputs = [
        emitter.operand(0, tuple(sizes[label] for label in image.labels())),
        emitter.weight(1, layout, (width, channels, *scaled(tuple(window)))),
        *([emitter.operand(2)] if emitter.node.input(2) else []),
    ]
    strides, pads = scaled(get("strides", [1] * len(block))), scaled(get("pads", []))
    return emitter.repeat(
        inputs, emitter.result_shape, kernel_shape=scaled(tuple(window)), strides=strides, pads=pads or None
    )


FOCUS_STEM = LayoutLaw(
    form=Form("focus_stem", "pixels stacked as channels and a Conv, as one strided Conv"),
    of=with_calls("Conv"),
    signatures=_signatures,
    allowed=lambda frame, layout, limits: _blocks(frame, layout) is not None,
    emit=_emit,
    introduces=("Reshape",),
)
