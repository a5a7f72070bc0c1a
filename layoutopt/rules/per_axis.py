"""Operators with a parameter for each axis, or for each axis in a list."""

from layoutopt.graph.dtypes import FLOATS
from layoutopt.graph.model import Node
from layoutopt.rules.signature import (
    Axes,
    NotProvenError,
    Parameter,
    PerAxis,
    Rule,
    RuntimeAxes,
    Signature,
    Where,
    axes_at,
    is_given,
    labels_of,
    length_at,
    letters,
    numbers_at,
    result_shape,
    shape_of,
    without,
)


def _on_listed_axes(node: Node, where: Where, default: range, typed_like: int | None = None) -> Signature:
    labels = labels_of(node)
    axes = axes_at(node, where, labels, default)
    if axes is None:
        assert isinstance(where, int)
        return Signature((labels,), (labels,), (RuntimeAxes(where),), whole=labels)
    return Signature((labels,), (labels,), (Axes(where, axes, typed_like),), axes, kernel="copy", works_on=axes)


def _on_every_axis(node: Node, parameter: PerAxis, neutral: int) -> Signature:
    """Axes whose values are all `neutral` are left alone by the operator, so they may be cut into factors."""
    labels = labels_of(node)
    numbers = numbers_at(node, parameter.where)
    if numbers is None:
        return Signature((labels,), (labels,), (parameter,), whole=labels)
    if len(numbers) != len(labels) * parameter.copies:
        raise NotProvenError
    changed = "".join(label for axis, label in enumerate(labels) if set(numbers[axis :: len(labels)]) != {neutral})
    return Signature((labels,), (labels,), (parameter,), whole=changed, kernel="copy", works_on=changed)


def _slice(node: Node, opset: int) -> list[Signature]:
    starts, axes = (1, 3) if opset >= 10 else ("starts", "axes")
    leading = range(0 if is_given(node, axes) else length_at(node, starts))
    return [_on_listed_axes(node, axes, leading, typed_like=1 if opset >= 10 else None)]


def _pad(node: Node, opset: int) -> list[Signature]:
    if is_given(node, 3):
        return [_on_listed_axes(node, 3, range(0), typed_like=3)]
    # Adding an `axes` input would be shorter, but onnxruntime's own Transpose pass miscompiles it.
    return [_on_every_axis(node, PerAxis(1 if opset >= 11 else "pads", copies=2), neutral=0)]


def _tile(node: Node, opset: int) -> list[Signature]:
    return [_on_every_axis(node, PerAxis(1), neutral=1)]


def _center_crop_pad(node: Node, opset: int) -> list[Signature]:
    return [_on_listed_axes(node, "axes", range(len(shape_of(node))))]


def _expand(node: Node, opset: int) -> list[Signature]:
    labels = letters(max(len(shape_of(node)), length_at(node, 1)))
    return [Signature((labels,), (labels,), (PerAxis(1),), whole=labels)]


def _constant_of_shape(node: Node, opset: int) -> list[Signature]:
    labels = letters(len(result_shape(node)))
    return [Signature((), (labels,), (PerAxis(0),), whole=labels)]


def resize_parameters(node: Node, opset: int) -> tuple[Parameter, ...]:
    """What holds a value per axis in a Resize or Upsample. An empty tensor stands for an absent input."""
    if "axes" in node.attributes.values:
        return (Axes("axes", axes_at(node, "axes", labels_of(node), []) or ""),)
    if opset < 11:
        return (PerAxis("scales" if opset < 9 else 1),)
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    given = [index for index in (2, 3) if is_given(node, index) and node.operand(index).shape != (0,)]
    if len(given) != 1:
        raise NotProvenError
    return (PerAxis(given[0]), PerAxis(1, copies=2)) if crops and is_given(node, 1) else (PerAxis(given[0]),)


def unscaled_axes(node: Node, opset: int) -> str:
    """The labels of the axes that a Resize or Upsample provably leaves alone."""
    labels = labels_of(node)
    first, *roi = resize_parameters(node, opset)
    if isinstance(first, Axes):
        return without(labels, first.labels)
    if first.where == 3:
        unscaled = [old == new for old, new in zip(shape_of(node), result_shape(node), strict=False)]
    else:
        unscaled = [scale == 1 for scale in numbers_at(node, first.where) or []]
    if roi:
        box = numbers_at(node, 1) or []
        unscaled = [same and box[axis :: len(labels)] == [0, 1] for axis, same in enumerate(unscaled)]
    return "".join(label for label, same in zip(labels, unscaled, strict=False) if same)


def interpolates_alike(node: Node) -> bool:
    """Whether onnxruntime gives the same values in each layout. Its other kernels differ, or round after each axis."""
    mode = node.attributes.get("mode", "nearest")
    is_plain = mode == "linear" and node.operand().dtype in FLOATS and not node.attributes.get("antialias")
    return bool(mode == "nearest" or is_plain)


def _resize(node: Node, opset: int) -> list[Signature]:
    labels = labels_of(node)
    mode = node.attributes.get("mode", "nearest")
    unscaled = unscaled_axes(node, opset)
    signature = Signature((labels,), (labels,), resize_parameters(node, opset), whole=labels)
    signature = signature._replace(kernel=f"resize_{mode}", works_on=without(labels, unscaled))
    if not interpolates_alike(node):
        return []
    if mode == "nearest" or len(labels) < 4:
        return [signature]
    # Runtimes interpolate only the axes of an image, with channels before or after them.
    if unscaled.startswith("ab"):
        groupings = [f"[(ab)({labels[2:]})]", *(["[a(cd)b]", "[b(cd)a]"] if labels == "abcd" else [])]
    elif labels == "abcd" and unscaled[:1] + unscaled[-1:] == "ad":
        groupings = ["[a(bc)d]", "[(ad)(bc)]"]
    else:
        groupings = []
    return [signature._replace(grouping=grouping) for grouping in groupings]


_RESIZE = Rule(
    "per axis",
    "abcd -> abcd",
    "`scales`, `sizes`, `roi` or `axes`; linear stays runnable; cubic, antialias and linear on integers stay",
    _resize,
)

RULES = {
    "Slice": Rule("per axis", "abcd -> abcd", "`axes`, also at run time", _slice),
    "Pad": Rule("per axis", "abcd -> abcd", "`pads` or `axes`, also at run time", _pad),
    "Tile": Rule("per axis", "abcd -> abcd", "`repeats`, also at run time", _tile),
    "CenterCropPad": Rule("per axis", "abcd -> abcd", "`axes`", _center_crop_pad),
    "Expand": Rule("per axis", "cd -> abcd", "`shape`, also at run time", _expand),
    "ConstantOfShape": Rule("per axis", "-> abcd", "the shape, also at run time", _constant_of_shape),
    "Resize": _RESIZE,
    "Upsample": _RESIZE,
}
