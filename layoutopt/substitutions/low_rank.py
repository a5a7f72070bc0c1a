"""Lowers the rank of a node by merging the axes that stay together in it.

The node ends up between two Reshapes, which merge with those of its neighbours until no high rank is left.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from layoutopt.algebra import orders
from layoutopt.algebra.orders import Move
from layoutopt.algebra.sizes import Shape, fixed, product
from layoutopt.algebra.steps import steps_within
from layoutopt.graph.editor import Editor, reshape_target
from layoutopt.graph.index import Index
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import borders_quantisers, rounded_alike, unrounded
from layoutopt.rules.frames import Frame, Piece
from layoutopt.rules.parameters import ParameterEditor
from layoutopt.rules.registry import RULES, signatures
from layoutopt.rules.signature import FirstOf, NotProvenError, Signature, letters, result_shape, shape_of
from layoutopt.substitutions.substitution import Stage, Substitution
from layoutopt.variants.variant import Family, Limits

NPU_RANK = 4
_Edit: TypeAlias = Callable[[Editor], None]
_AT = ("Transpose", *(name for name in RULES if "." not in name))


def is_above(node: Node, max_rank: int) -> bool:
    return any(value and len(value.shape or ()) > max_rank for value in (*node.inputs, *node.outputs))


def _lowering(node: Node, index: Index, max_rank: int, most_steps: int | None) -> _Edit | None:
    if not (node.is_a(node.op_type) and is_above(node, max_rank)):
        return None
    if not any(value and index.data_readers(value) for value in node.outputs):
        return None  # nothing would read its replacement, so it would be found again
    if node.result.numbers is not None:
        known = node.result
        return (
            None
            if len(known.shape or ()) > max_rank
            else lambda e: e.replace(known, e.constant(known.array(), "known"))
        )
    if node.is_a(*RESHAPES):
        return _shortcut(node, max_rank)
    if node.is_a("Transpose"):
        shape = shape_of(node)
        steps = steps_within(shape, tuple(node.attributes.get("perm", range(len(shape))[::-1])), max_rank)
        if steps is None or len(steps) > (most_steps or len(steps)):
            return None
        starts, ends = [step.shape for step in steps], [orders.permute(*step) for step in steps]
        _require_spelled(*zip([shape, *ends], [*starts, result_shape(node)], strict=True))
        return partial(_in_steps, node, steps)
    return _with_axes_merged(node, index.graph.opset, max_rank)


def _require_spelled(*reshapes: tuple[Shape, Shape]) -> None:
    if any(old != new and reshape_target(old, new) is None for old, new in reshapes):
        raise NotProvenError


def _shortcut(node: Node, max_rank: int) -> _Edit | None:
    """Past a tensor of high rank that is itself only reshaped."""
    source, shape = unrounded(node.operand()), result_shape(node)
    if len(shape_of(node)) <= max_rank:
        return None
    if not source.weight:
        if not (source.producer and source.producer.is_a(*RESHAPES)):
            return None
        _require_spelled((shape_of(source.producer), shape))
        source = source.producer.operand()
    return lambda editor: editor.replace(node.result, editor.reshape(source, shape))


def _in_steps(node: Node, steps: list[Move], editor: Editor) -> None:
    value, quantiser = node.operand(), editor.index.only_reader(node.result)
    is_quantised = rounded_alike(node, quantiser)

    def after(old: Value, new: Value) -> Value:
        return editor.requantised(new, quantiser) if quantiser and is_quantised and new is not old else new

    for shape, perm in steps:
        value = after(value, editor.reshape(value, shape))
        value = after(value, editor.transpose(value, perm))
    editor.replace(node.result, editor.reshape(value, result_shape(node)))


def _with_axes_merged(node: Node, opset: int, max_rank: int) -> _Edit | None:
    way = next(iter(signatures(node, opset, RULES)), None)
    if way and node.is_a("Expand") and fixed(result_shape(node)):
        way = Signature((letters(len(result_shape(node))),), way.outputs)
    if way is None or way.shapes or way.fronts or not way.outputs:
        return None
    frame = Frame(way, *([value.shape if value else None for value in side] for side in (node.inputs, node.outputs)))
    groups, values = _groups(frame, max_rank), node.inputs + node.outputs
    shapes = {slot: _shape_in(groups, frame, slot) for slot in frame.operands}
    if any(value and len(shapes.get(slot, value.shape or ())) > max_rank for slot, value in enumerate(values)):
        return None
    for slot, shape in shapes.items():
        old = (value.shape or ()) if (value := values[slot]) else shape
        _require_spelled((old, shape) if slot < frame.first_output else (shape, old))
    return partial(_merge, node, frame, groups, shapes)


def _groups(frame: Frame, max_rank: int) -> list[str]:
    """The labels that become one axis each. No more are dropped or merged than it takes."""
    way, operands = frame.signature, [operand.sizes for operand in frame.operands.values()]
    trailing = "".join(parameter.labels for parameter in way.parameters if isinstance(parameter, FirstOf))
    # A product finds its matrices by position: the last two axes of its second operand, and what corresponds to them.
    matrices = "mn" + (way.inputs[1] or "")[-2:] if "k" in way.grouping else ""
    special = way.whole + way.works_on + trailing + matrices
    groups = [piece.label for piece in frame.own_layout]

    def is_too_high() -> bool:
        return any(sum(group[0] in sizes for group in groups) > max_rank for sizes in operands)

    def role(label: str) -> object:
        if label in way.whole or (label in special and label not in way.collapsed + trailing):
            return label
        return (
            label in special,
            [label in sizes and sizes[label] == 1 for sizes in operands],
            [label in s for s in operands],
        )

    for label in list(groups):
        if is_too_high() and label not in special and all(sizes.get(label, 1) == 1 for sizes in operands):
            groups.remove(label)
    for first, second in pairwise(list(groups)):
        are_alike = all(len({sizes.get(label, 1) for sizes in operands} - {1}) <= 1 for label in (first, second))
        if is_too_high() and role(first) == role(second) and are_alike:
            at = groups.index(second)
            groups[at - 1 : at + 1] = [groups[at - 1] + second]
    return groups


def _shape_in(groups: list[str], frame: Frame, slot: int) -> Shape:
    sizes, rank, _ = frame.operands[slot]
    order = list(sizes)
    own = sorted((group for group in groups if group[0] in sizes), key=lambda group: order.index(group[0]))
    return tuple(product(sizes[label] for label in group) for group in own) if rank else ()


def _merge(node: Node, frame: Frame, groups: list[str], shapes: dict[int, Shape], editor: Editor) -> None:
    inputs = [editor.reshape(v, shapes[slot]) if v and slot in shapes else v for slot, v in enumerate(node.inputs)]
    edited = ParameterEditor(node, inputs, frame, tuple(Piece(group[0]) for group in groups), editor)
    if node.is_a("Expand"):
        edited.inputs[1] = editor.integers(fixed(shapes[frame.first_output]) or (), "shape")
    first = editor.like(node, edited.inputs, shapes.get(frame.first_output, node.result.shape))
    twin = editor.scope.nodes[-1]
    twin.attributes = edited.attributes
    made: list[Value] = [first]
    for slot, old in enumerate(node.outputs[1:], frame.first_output + 1):
        made.append(twin.add_output(first.name, old.dtype if old else 0, shapes.get(slot, old.shape if old else None)))
    for old, new in zip(list(node.outputs), made, strict=True):
        if old and editor.index.data_readers(old):
            editor.replace(old, editor.reshape(new, old.shape or ()))


def _for_speed(node: Node, index: Index, limits: Limits) -> _Edit | None:
    """A second Transpose would cost more than the rank does."""
    is_worthwhile = is_above(node, NPU_RANK) and (
        not borders_quantisers([node], index) or rounded_alike(node, index.only_reader(node.result))
    )
    return _lowering(node, index, NPU_RANK, most_steps=1) if is_worthwhile else None


# Data is moved first: the quantisers between its steps then go, and need no lowering.
RANK_LIMIT_OF_MOVES = Substitution(
    family=Family("rank_limit", "a node above `max_rank` with axes merged, or a Transpose in steps", is_required=True),
    at=("Transpose", *RESHAPES),
    find=lambda node, index, limits: _lowering(node, index, limits.max_rank, None),
    apply=lambda edit, editor: edit(editor),
    introduces=("Reshape",),
    stage=Stage.LATE,
)
RANK_LIMIT = replace(RANK_LIMIT_OF_MOVES, at=_AT)
LOW_RANK = Substitution(
    family=Family("low_rank", f"windows, masks and heads at rank {NPU_RANK} at most", default=False),
    at=_AT,
    find=_for_speed,
    apply=RANK_LIMIT.apply,
    introduces=("Reshape",),
    stage=Stage.LATE,
)
