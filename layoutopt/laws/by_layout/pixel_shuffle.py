"""Reshape, Transpose, Reshape where it shuffles pixels, which runtimes have an operator for."""

from layoutopt.algebra.sizes import Shape, Size, product
from layoutopt.domains.channels_last import make_call
from layoutopt.engine.composites import Composite, Reading
from layoutopt.engine.forms import Form, Limits
from layoutopt.engine.layout_law import Emitter, LayoutLaw
from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node, Value
from layoutopt.rules.signature import Signature, shape_of

# The four axes on each side, by factors: `a` and `b` count rows and columns within a block.
_SPACE = {False: "n c ha wb", True: "n ha wb c"}
_DEPTH = {False: {"DCR": "n abc h w", "CRD": "n cab h w"}, True: {"DCR": "n h w abc", "CRD": "n h w cab"}}
_OPSET_WITH_MODE = {"DepthToSpace": 11, "SpaceToDepth": 28}


def _spellings(op_type: str, channels_last: bool) -> dict[str, tuple[str, str]]:
    """The axes before and after, by mode."""
    space = _SPACE[channels_last]
    depths = _DEPTH[channels_last].items()
    return {mode: (depth, space) if op_type == "DepthToSpace" else (space, depth) for mode, depth in depths}


def _factors(axes: str) -> str:
    return axes.replace(" ", "")


def _shape(sizes: dict[str, Size], axes: str) -> Shape:
    return tuple(product(sizes[factor] for factor in axis) for axis in axes.split())


def _read(last: Node) -> Reading | None:
    transpose = last.fed_by("Transpose")
    first = transpose and transpose.fed_by("Reshape")
    if not (transpose and first) or len(shape_of(transpose)) != 6 or first.operand().dtype not in FLOATS:
        return None
    for op_type in _OPSET_WITH_MODE:
        for before, after in [*_spellings(op_type, False).values(), *_spellings(op_type, True).values()]:
            sizes = dict(zip(_factors(before), shape_of(transpose), strict=True))
            is_square = isinstance(block := sizes["a"], int) and block > 1 and block == sizes["b"]
            is_its_perm = transpose.attributes.get("perm") == list(map(_factors(before).index, _factors(after)))
            has_its_shapes = (first.operand().shape, last.result.shape) == (_shape(sizes, before), _shape(sizes, after))
            if is_square and is_its_perm and has_its_shapes:
                attributes = {"operator": op_type, "before": _factors(before), "after": _factors(after)}
                return (first, transpose, last), attributes
    return None


def _unmoved(node: Node) -> Signature:
    transpose = node.members[1]
    before, after = node.attributes.get("before"), node.attributes.get("after")
    return Signature((before,), (after,), shapes=(shape_of(transpose), transpose.result.shape or ()))


def _as_operator(node: Node, own: Signature | None, limits: Limits) -> list[Signature]:
    """The data moves, so the result's axes are others than the input's: capitals."""
    op_type, unmoved = node.attributes.get("operator"), _unmoved(node)
    channels_last = op_type in limits.channels_last
    return [
        unmoved._replace(
            outputs=(node.attributes.get("after").upper(),), grouping=f"[{_factors(before + after.upper())}]"
        )
        for mode, (before, after) in _spellings(op_type, channels_last).items()
        if limits.support.ways(op_type)
        and not (channels_last and mode == "CRD" and limits.opset < _OPSET_WITH_MODE[op_type])
    ]


def _emit(emitter: Emitter) -> Value:
    op_type, sizes = emitter.node.attributes.get("operator"), emitter.frame.operands[0].sizes
    channels_last, stored = op_type in emitter.limits.channels_last, emitter.frame.labels(0, emitter.layout)
    spellings = _spellings(op_type, channels_last)
    chosen = stored + emitter.frame.labels(emitter.frame.first_output, emitter.layout).lower()
    mode = next(mode for mode, sides in spellings.items() if _factors("".join(sides)) == chosen)
    before, after = spellings[mode]
    if mode == "CRD" and emitter.limits.opset < _OPSET_WITH_MODE[op_type]:
        # With one channel the two modes are the same, so the channels join the batch.
        mode, sizes = "DCR", {**sizes, "n": sizes["n"] * sizes["c"], "c": 1}
    attributes = {"blocksize": sizes["a"], **({"mode": mode} if mode != "DCR" else {})}
    result = emitter.finish(op_type, [emitter.operand(0, _shape(sizes, before))], _shape(sizes, after), **attributes)
    if channels_last and result.producer:
        make_call(result.producer, 4)
    return result


PIXEL_SHUFFLE = Composite(
    name="PixelShuffle",
    form=Form("pixel_shuffle", "a pixel shuffle as DepthToSpace or SpaceToDepth"),
    ends_in=("Reshape",),
    read=_read,
)
AS_OPERATOR = LayoutLaw(
    form=PIXEL_SHUFFLE.form,
    of=(PIXEL_SHUFFLE.operator,),
    signatures=_as_operator,
    emit=_emit,
    introduces=("Reshape",),
    cost=0.5,
)
UNMOVED = LayoutLaw(
    form=None,
    of=(PIXEL_SHUFFLE.operator,),
    signatures=lambda node, own, limits: [_unmoved(node)],
    emit=lambda emitter: emitter.pass_through(),
    introduces=("Reshape",),
)
