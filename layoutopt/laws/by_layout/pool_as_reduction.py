"""A pool over the whole image as a reduction, which takes the spatial axes anywhere."""

from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.laws.by_layout.images import image_of, is_everywhere, is_plain_float, with_calls
from layoutopt.rules.signature import Signature

_POOLS = ("AveragePool", "MaxPool", "LpPool")
_REDUCTIONS = {"AveragePool": "ReduceMean", "MaxPool": "ReduceMax", "LpPool1": "ReduceL1", "LpPool2": "ReduceL2"}


def _reduction(node: Node) -> str | None:
    pool = image_of(node).op_type.removeprefix("Global")
    return _REDUCTIONS.get(f"{pool}{node.attributes.get('p', 2)}" if pool == "LpPool" else pool)


def _signatures(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    image = image_of(node)
    if not (image.space and _reduction(node) and node.operand().dtype in FLOATS and is_plain_float(node)):
        return []
    if image.op_type in _POOLS:
        is_whole = node.attributes.get("kernel_shape") == [image.sizes[label] for label in image.space]
        is_bare = is_everywhere(node, "pads", 0) and node.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
        if not (is_whole and is_bare and is_everywhere(node, "dilations", 1)):
            return []
    labels = image.labels()
    return [Signature((labels,), (labels,), collapsed=image.space, kernel="pool_reduction", works_on=image.space)]


def _emit(emitter: Emitter) -> Value:
    op_type = _reduction(emitter.node)
    assert op_type
    if emitter.builder.opset < 18:
        return emitter.finish(op_type, [emitter.operand(0)], emitter.result_shape, axes=emitter.working_axes)
    return emitter.finish(
        op_type, [emitter.operand(0), emitter.builder.integers(emitter.working_axes, "axes")], emitter.result_shape
    )


POOL_AS_REDUCTION = LayoutLaw(
    form=Form("pool_as_reduction", "a pool over the whole image as a reduction"),
    of=with_calls(*_POOLS, *(f"Global{pool}" for pool in _POOLS)),
    signatures=_signatures,
    emit=_emit,
    introduces=tuple(_REDUCTIONS.values()),
)
