"""A mean over the height and width of an image as GlobalAveragePool."""

from onnx import TensorProto

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import is_positive
from layoutopt.graph.editor import Editor
from layoutopt.graph.index import Index
from layoutopt.graph.model import Node
from layoutopt.graph.quantisation import borders_quantisers
from layoutopt.rules.signature import axes_at, result_shape, shape_of
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.variant import Family, Limits

_TO_CHANNELS_FIRST = {"cd": (0, 1, 2, 3), "bc": (0, 3, 1, 2)}


def _find(node: Node, index: Index, limits: Limits) -> tuple[Node, PermuteVector] | None:
    shape, is_float = shape_of(node), node.operand().dtype in (TensorProto.FLOAT, TensorProto.FLOAT16)
    if node.domain or len(shape) != 4 or not is_float or not is_positive(*shape[1:]):
        return None
    perm = _TO_CHANNELS_FIRST.get("".join(sorted(axes_at(node, 1 if node.input(1) else "axes", "abcd", []) or "")))
    return (node, perm) if perm and isinstance(shape[perm[1]], int) and not borders_quantisers([node], index) else None


def _apply(finding: tuple[Node, PermuteVector], editor: Editor) -> None:
    node, perm = finding
    image = editor.transpose(node.operand(), perm)
    pooled = editor.add("GlobalAveragePool", [image], shape=(*(image.shape or ())[:2], 1, 1))
    editor.replace(node.result, editor.reshape(editor.transpose(pooled, orders.invert(perm)), result_shape(node)))


GLOBAL_POOL = Substitution(
    family=Family("global_pool", "a mean over height and width as GlobalAveragePool", default=False),
    at=("ReduceMean",),
    find=_find,
    apply=_apply,
    introduces=("GlobalAveragePool", "Reshape", "Transpose"),
)
