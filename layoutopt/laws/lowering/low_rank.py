"""Lowers the rank of a node by merging the axes that stay together in it.

The node ends up between two Reshapes, which merge with those of its neighbours until no high rank is left.
"""

from layoutopt.algebra.sizes import Shape, fixed, product, sample
from layoutopt.algebra.steps import merged, steps_within
from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.engine import RESHAPES, Form, Match, Node, Op, Replacement, Sketch, Stage, Value, law
from layoutopt.engine.proofs import known_shape, proven, rank, require
from layoutopt.graph.index import Index
from layoutopt.graph.quantisation import borders_quantisers, rounded_alike, unrounded
from layoutopt.rules.frames import Frame, Piece
from layoutopt.rules.parameters import ParameterEditor
from layoutopt.rules.registry import RULES, signatures
from layoutopt.rules.signature import FirstOf, Signature, letters
from layoutopt.rules.support import rank_of

NPU_RANK, _LARGEST_REGION, _SHORT = 4, 64, 16
_LIMIT = Form("rank_limit", "a node of too high a rank with axes merged, or a Transpose in steps", is_required=True)
_ANY = Op(["Transpose", *(name for name in RULES if "." not in name)], ...)
_HIGH = "x[6,4,6] W[1,1,3]: r = Reshape(x, [2,3,4,2,3])  z = {}  y = Reshape(z, [-1])"
_MOVED, _COMPUTED = _HIGH.format("Transpose<perm=[0,1,3,2,4]>(r)"), _HIGH.format("Add(r, W)")


@law(_LIMIT, Op(["Transpose", *RESHAPES], ...), "max_rank=3 " + _MOVED, stage=Stage.FINISH, shares=True)
def moves_within_limit(m: Match, op: Sketch) -> Replacement:
    """Data is moved first: the quantisers between its steps then go, and need no lowering."""
    return _lowered(m, op, _limit(m))


@law(
    _LIMIT,
    _ANY,
    *("max_rank=4 " + _HIGH.format(call) for call in ("Add(r, W)", "ReduceMax(r, [1])", "Concat<axis=1>(r, r)")),
    stage=Stage.LIMIT,
    shares=True,
)
def rank_limit(m: Match, op: Sketch) -> Replacement:
    return _lowered(m, op, _limit(m))


@law(
    Form("low_rank", f"windows, masks and heads at rank {NPU_RANK} at most", default=False),
    _ANY,
    *(_MOVED, _COMPUTED),
    stage=Stage.LIMIT,
    shares=True,
    in_quantised=True,
)
def low_rank(m: Match, op: Sketch) -> Replacement:
    """Even two Transposes cost far less than one Reshape of rank 5 that has several batches."""
    require(rank_of(m.root) > NPU_RANK, _lies_between_reshapes(m.root, m.index))
    require(not borders_quantisers([m.root], m.index) or rounded_alike(m.root, m.index.only_reader(m.root.result)))
    return _lowered(m, op, NPU_RANK, most_steps=2)


@law(
    low_rank.form,
    Op("Transpose", Op(RESHAPES, ..., name="x")),
    "z[2,12,3]: r = Reshape(z, [2,3,4,3])  y = Transpose<perm=[1,2,0,3]>(r)",
    stage=Stage.LIMIT,
)
def one_batch(m: Match, op: Sketch) -> Value:
    """An NPU takes the first of four axes for a batch, and fails on some Transposes that move it."""
    shape, perm = merged(known_shape(m.x), tuple(m.setting("perm", [0])), NPU_RANK - 1)
    require(rank(m.x) == NPU_RANK > len(shape), m.setting("perm")[0] != 0, 1 not in known_shape(m.x))
    return op.reshape(op.transpose(op.reshape(m.x, shape), perm), known_shape(m.root.result))


def _lies_between_reshapes(node: Node, index: Index) -> bool:
    """Else the high rank stays at an input, an output or a 3-D operator, and the Reshapes from there only add work."""
    nodes = {node: None}
    pending = [node]
    while pending and len(nodes) < _LARGEST_REGION:
        each = pending.pop()
        for value in (v for v in (*each.inputs, *each.outputs) if v and v.varies and len(v.shape or ()) > NPU_RANK):
            if value.producer is None or value in index.exported or each.domain == CHANNELS_LAST:
                return False
            pending += [other for other in (value.producer, *index.readers[value]) if other not in nodes]
            nodes |= dict.fromkeys(pending)
    return True


def _limit(m: Match) -> int:
    return proven(m.limits.support.highest_rank(m.root))


def _lowered(m: Match, op: Sketch, max_rank: int, most_steps: int | None = None) -> Replacement:
    node, result = m.root, m.root.result
    require(rank_of(node) > max_rank, not all(reader.is_a("Shape") for reader in m.index.readers[result] or [node]))
    if result.numbers is not None:
        require(rank(result) <= max_rank)
        return op.constant(result.numbers, "known")
    if node.is_a(*RESHAPES):  # past a tensor of high rank that is itself only reshaped
        source = unrounded(node.operand())
        require(rank(source) > max_rank, source.weight or proven(source.producer).is_a(*RESHAPES))
        return op.reshape(source if source.weight else proven(source.producer).operand(), known_shape(result))
    return _in_steps(m, op, max_rank, most_steps) if node.is_a("Transpose") else _with_axes_merged(node, op, max_rank)


def _in_steps(m: Match, op: Sketch, max_rank: int, most_steps: int | None) -> Value:
    value, quantiser = m.root.operand(), m.index.only_reader(m.root.result)
    steps = proven(steps_within(known_shape(value), tuple(m.setting("perm", range(rank(value))[::-1])), max_rank))
    require(len(steps) <= (most_steps or len(steps)))

    def after(old: Value, new: Value) -> Value:
        return op.requantised(new, proven(quantiser)) if rounded_alike(m.root, quantiser) and new is not old else new

    for shape, perm in steps:
        value = after(value, op.reshape(value, shape))
        value = after(value, op.transpose(value, perm))
    return op.reshape(value, known_shape(m.root.result))


def _with_axes_merged(node: Node, op: Sketch, max_rank: int) -> Replacement:
    way = signatures(node, op.opset, RULES)[0]
    if node.is_a("Expand") and fixed(known_shape(node.result)):
        way = Signature((letters(rank(node.result)),), way.outputs)
    require(way.outputs, not way.shapes, not way.fronts)
    frame = Frame(way, *([value.shape if value else None for value in side] for side in (node.inputs, node.outputs)))
    groups, values = _groups(frame, max_rank, node.fed_by(*RESHAPES)), node.inputs + node.outputs
    shapes = {slot: _shape_in(groups, frame, slot) for slot in frame.operands}
    require(all(len(shapes.get(slot, value.shape or ())) <= max_rank for slot, value in enumerate(values) if value))
    inputs = [op.reshape(v, shapes[slot]) if v and slot in shapes else v for slot, v in enumerate(node.inputs)]
    edited = ParameterEditor(node, inputs, frame, tuple(Piece(group[0]) for group in groups), op)
    if node.is_a("Expand"):
        edited.inputs[1] = op.operand(proven(fixed(shapes[frame.first_output])))
    made = op.twin(node, edited.inputs, edited.attributes)
    for slot, new in enumerate(made, frame.first_output):
        new.shape = shapes.get(slot, new.shape)  # inference may not see that merged symbolic sizes are the old ones
    return {old: op.reshape(new, known_shape(old)) for old, new in zip(node.outputs, made, strict=True) if old}


def _groups(frame: Frame, max_rank: int, reshape: Node | None) -> list[str]:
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

    def is_unit(group: str) -> bool:
        return group not in special and all(sizes.get(group, 1) == 1 for sizes in operands)

    def can_merge(first: str, second: str) -> bool:
        are_alike = all(len({sizes.get(label, 1) for sizes in operands} - {1}) <= 1 for label in first + second)
        return are_alike and role(first[0]) == role(second[0])

    def was_apart(at: int) -> bool:
        """In the shape from which the data comes. If that stays, the Reshape goes."""
        old, sizes = (reshape.operand().shape or () if reshape else ()), operands[0]
        ahead = product(sizes.get(label, 1) for label in "".join(groups[:at]))
        is_good = 0 < len(old) <= max_rank and sample(old[-1]) >= _SHORT
        return is_good and ahead in [product(old[:axis]) for axis in range(1, len(old))]

    def awkwardness(at: int) -> tuple[bool, bool, int]:
        """A short last axis fills no tile, and an NPU is slow on any other that is long."""
        lengths = [max(sample(product(sizes.get(label, 1) for label in g)) for sizes in operands) for g in groups]
        return was_apart(at), at < len(groups) - 1 or lengths[at] >= _SHORT, lengths[at - 1] * lengths[at]

    while is_too_high():
        units = [group for group in groups if len(group) == 1 and is_unit(group)]
        places = [at for at in range(1, len(groups)) if can_merge(*groups[at - 1 : at + 1])]
        # A batch of 1 stays first while it can, and always before an axis that is worked on.
        keeps_batch = places and (groups[1] in special or not all(map(was_apart, places)))
        if units and not (units == groups[:1] and keeps_batch):
            groups.remove(units[-1])
        elif places:
            at = min(reversed(places), key=awkwardness)
            groups[at - 1 : at + 1] = [groups[at - 1] + groups[at]]
        else:
            break
    return groups


def _shape_in(groups: list[str], frame: Frame, slot: int) -> Shape:
    sizes, rank, _ = frame.operands[slot]
    order = list(sizes)
    own = sorted((group for group in groups if group[0] in sizes), key=lambda group: order.index(group[0]))
    return tuple(product(sizes[label] for label in group) for group in own) if rank else ()
