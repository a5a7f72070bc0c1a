"""Where ONNX's inference and onnxruntime disagree about a shape, so that ONNX's answer proves nothing.

The handlers in `symbolic.py` then give only the sizes that both agree on.
"""

from collections.abc import Callable

from layoutopt.algebra.sizes import Size, is_positive, vanishing
from layoutopt.graph.model import Node
from layoutopt.shapes.contents import slices

TO_THE_END = 2**31 - 1
POOLS = ("AveragePool", "LpPool", "MaxPool")


def runs_back_to_the_start(end: Size, step: int) -> bool:
    """So onnxruntime reads such a Slice. To ONNX it is empty."""
    return step < 0 and isinstance(end, int) and end >= TO_THE_END


def pads_itself(node: Node) -> bool:
    return bool(node.attributes.get("auto_pad", "").startswith("SAME"))


def pads_itself_with_dilation(node: Node) -> bool:
    return pads_itself(node) and max(node.attributes.get("dilations", [1])) > 1


def joins_what_may_be_empty(node: Node) -> bool:
    """onnxruntime ignores the other sizes of an empty operand."""
    return any(value and value.shape and not is_positive(*value.shape) for value in node.inputs)


def has_unsorted_axes(node: Node) -> bool:
    axes = node.attributes.get("axes", [])
    return bool(axes != sorted(axes))


DISPUTED: dict[str, Callable[[Node], bool]] = {
    **dict.fromkeys(POOLS, lambda node: bool(node.attributes.get("ceil_mode")) or pads_itself_with_dilation(node)),
    **dict.fromkeys(["Resize", "Upsample"], lambda node: True),  # they round in different precisions
    "Concat": joins_what_may_be_empty,
    "Squeeze": has_unsorted_axes,
    "ConvTranspose": pads_itself,
    "Reshape": lambda node: bool(vanishing(*node.operand().shape or ())),  # a 0 in the target copies by position
    "Einsum": lambda node: True,  # ONNX does not broadcast named axes
    "Slice": lambda node: any(runs_back_to_the_start(end, step) for _, _, end, step in slices(node) or ()),
}
