"""Clears away what hides the other forms: arithmetic on known sizes, nodes that do nothing, and runs of Reshapes."""

from layoutopt.graph.editor import Editor, reshape_target
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES, scalar_of
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import borders_quantisers, unrounded
from layoutopt.rules.signature import numbers_at, result_shape
from layoutopt.shapes.contents import FOLLOWED, slices
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits

TIDY = Family("tidy", "constants computed ahead, idle nodes dropped and runs of Reshapes merged", default=False)
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}
_IDLE_IF_ALIKE = ("Identity", "Cast", "Expand", "Tile", *RESHAPES)


def _known(node: Node, index: Index, limits: Limits) -> Value | None:
    return node.result if node.result.numbers is not None and node.result not in index.exported else None


def _as_constant(value: Value, editor: Editor) -> None:
    editor.replace(value, editor.constant(value.array(), "known"))


def _idle(node: Node, index: Index, limits: Limits) -> tuple[Value, Value] | None:
    """The result, and the input that equals it."""
    result, is_neutral = node.result, node.op_type in _NEUTRAL
    if node.domain or result in index.exported or borders_quantisers([node], index):
        return None
    for slot in (0, 1) if node.is_a("Add", "Mul") else (0,):
        value = node.input(slot)
        is_alike = value and value.dtype and (value.dtype, value.shape) == (result.dtype, result_shape(node))
        if value and is_alike and (_is_neutral(node, 1 - slot) if is_neutral else _moves_nothing(node)):
            return result, value
    return None


def _is_neutral(node: Node, slot: int) -> bool:
    return scalar_of(node.input(slot)) == _NEUTRAL[node.op_type]


def _moves_nothing(node: Node) -> bool:
    if node.is_a("Pad"):
        return set(numbers_at(node, 1 if node.input(1) else "pads") or ()) == {0}
    if node.is_a("Slice"):
        return {step for *_, step in slices(node) or ()} == {1}
    return node.op_type in _IDLE_IF_ALIKE or len(node.inputs) == 1


def _run_of_reshapes(node: Node, index: Index, limits: Limits) -> tuple[Value, Value] | None:
    """The result, and the operand of the Reshape before."""
    between = unrounded(node.operand())
    first = between.producer
    if node.domain or not (first and first.is_a(*RESHAPES)):
        return None
    if between is node.operand() and borders_quantisers([first, node], index):
        return None
    source, shape = first.operand(), result_shape(node)
    is_spelled = source.shape is not None and reshape_target(source.shape, shape) is not None
    return (node.result, source) if is_spelled else None


def _merge(finding: tuple[Value, Value], editor: Editor) -> None:
    result, source = finding
    editor.replace(result, editor.reshape(source, result.shape or ()))


KNOWN = Substitution(family=TIDY, at=tuple(sorted(FOLLOWED)), find=_known, apply=_as_constant, stage=Stage.SIMPLIFY)
IDLE = Substitution(
    family=TIDY,
    at=(*_IDLE_IF_ALIKE, *_NEUTRAL, "Pad", "Slice", "Concat"),
    find=_idle,
    apply=lambda finding, editor: editor.replace(*finding),
    stage=Stage.SIMPLIFY,
)
RUN_OF_RESHAPES = Substitution(
    family=TIDY, at=RESHAPES, find=_run_of_reshapes, apply=_merge, introduces=("Reshape",), stage=Stage.SIMPLIFY
)
