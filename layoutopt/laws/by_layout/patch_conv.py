"""A linear layer on the patches of an image, as a Conv whose stride is its kernel's size."""

from onnx import TensorProto

from layoutopt.algebra.sizes import Shape, Size, is_positive
from layoutopt.domains.channels_last import make_call
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import blocks, is_plain_float
from layoutopt.laws.by_layout.products import as_linear
from layoutopt.rules.contractions import K, N
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Signature


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    linear = as_linear(node, own)
    if not (linear.matrix_slot and linear.width and linear.matrix.is_constant and is_plain_float(node)):
        return []
    if linear.data.dtype not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return []
    batch = linear.rest[: len(linear.rest) > 1]
    patches = f"({linear.rest[len(batch) :]}{K})"
    grouping = f"[{batch}{patches}({N})]" if "Conv" in limits.channels_last else f"[{batch}({N}){patches}]"
    return [linear.signature._replace(grouping=grouping, whole=batch, kernel="patch_conv", works_on=K)]


def _patches(frame: Frame, layout: Layout, limits: Limits) -> tuple[Size, Shape, Shape] | None:
    """Unlike a MatMul, a Conv fails on an image without pixels."""
    found = blocks(frame.axes(0, layout)[len(frame.signature.whole) :], K)
    if not found or len(found[1]) + 2 > limits.max_rank:
        return None
    channels, counts, patch = found
    if not is_positive(*counts):
        return None
    if "Conv" not in limits.channels_last:
        return found
    return (patch[-1], counts, (*patch[:-1], 1)) if channels == 1 else None


def _emit(emitter: Emitter) -> Value:
    found, channels_last = (
        _patches(emitter.frame, emitter.layout, emitter.limits),
        "Conv" in emitter.limits.channels_last,
    )
    assert found
    channels, counts, patch = found
    batch, width = (
        emitter.frame.operands[0].sizes.get(emitter.frame.signature.whole, 1),
        emitter.frame.operands[1].sizes[N],
    )
    pixels = [count * size for count, size in zip(counts, patch, strict=True)]
    sizes = emitter.frame.operands[0].sizes
    pieces = [piece for piece in emitter.layout if piece.label == K or (piece.label != N and sizes[piece.label] != 1)]
    if channels_last:
        cut = max(at for at, piece in enumerate(pieces) if piece.label != K) + 1
        pieces = pieces[cut:] + pieces[:cut]
    layout = (*(piece for piece in emitter.layout if piece.label == N), *pieces)
    inputs = [
        emitter.operand(0, (batch, *pixels, channels) if channels_last else (batch, channels, *pixels)),
        emitter.weight(1, layout, (width, channels, *patch)),
    ]
    shape = (batch, *counts, width) if channels_last else (batch, width, *counts)
    result = emitter.finish("Conv", inputs, shape, kernel_shape=patch, strides=patch)
    if channels_last and result.producer:
        make_call(result.producer, len(shape))
    return result


PATCH_CONV = LayoutLaw(
    form=Form("patch_embedding", "a linear layer on the patches of an image as a strided Conv"),
    of=("MatMul",),
    signatures=_signatures,
    allowed=lambda frame, layout, limits: _patches(frame, layout, limits) is not None,
    emit=_emit,
    introduces=("Conv", "Reshape"),
    disruption=lambda frame, layout: 4,
)
