"""What a layout costs a kernel, by the target's table. A loss compares directly with the bytes saved."""

from collections.abc import Iterable

from layoutopt.algebra.orders import Move
from layoutopt.algebra.sizes import Size, product, sample
from layoutopt.graph.dtypes import element_bytes, sample_bytes
from layoutopt.graph.model import Node
from layoutopt.rules.contractions import N, around_the_sum, data_slot
from layoutopt.rules.frames import Frame, Layout
from layoutopt.targets.costs import Costs

SHORT_RUN = 8


def kernel_time(frame: Frame, layout: Layout, costs: Costs) -> float:
    """Only differences between the layouts of one node mean anything."""
    way = frame.signature
    if way.kernel == "product":
        return _product_time(frame, layout, costs)
    if not (row := costs.row(way.kernel)):
        return 0
    elements = max(sample(product(operand.sizes.values())) for operand in frame.operands.values())
    if len(row) == 2:
        return elements * row[_run_length(frame, layout) <= SHORT_RUN]
    return elements * row[min(2, len(_sizes_after(frame.axes(0, layout), way.works_on)))]


def _sizes_after(axes: list[tuple[str, Size]], labels: str) -> list[Size]:
    last = max((at for at, (label, _) in enumerate(axes) if label in labels), default=-1)
    return [size for _, size in axes[last + 1 :] if size != 1]


def _run_length(frame: Frame, layout: Layout) -> int:
    """How many elements the kernel handles in one go: until an operand starts to repeat, or a piece ends."""
    run, repeating = 1, None
    for label, size in reversed(frame.axes(frame.first_output, layout)):
        here = [operand.sizes.get(label) == 1 for operand in frame.operands.values()]
        if size != 1 and repeating not in (None, here):
            return run
        run, repeating = run * sample(size), here if size != 1 else repeating
        if label in frame.signature.works_on:
            return run
    return max(run, SHORT_RUN + 1)


def _product_time(frame: Frame, layout: Layout, costs: Costs) -> float:
    way, data = frame.signature, data_slot(frame)
    before, summed, after = around_the_sum(frame, layout)
    rows, depth, width = map(sample, (product(before + after), summed, frame.operands[1 - data].sizes.get(N, 1)))
    unpacked = rows * depth * width * costs.number("multiply_add") * costs.number("unpacked_product")
    is_weight_first = frame.operands[frame.first_output].front if way.fronts else after
    if not is_weight_first:
        return unpacked if after else 0
    unfused_bias = rows * width * costs.number("unfused_bias") if len(way.inputs) == 2 else 0
    return unpacked + depth * width * costs.number("unpacked_weight") + unfused_bias


def transpose_bytes(move: Move, size: int, costs: Costs) -> int:
    """A runtime is fast where it swaps two blocks of axes or copies rows, and slower where it scatters elements."""
    copies_rows = move.perm[-1] == len(move.perm) - 1
    if copies_rows or move.perm in ((1, 0), (0, 2, 1)):
        return size
    return max(size, int(size * costs.number("scattered_transpose") - costs.number("negligible_bytes")))


def negligible_loss(nodes: Iterable[Node], costs: Costs) -> int:
    """In bytes, from a rough estimate of the time that all nodes take."""
    total, multiply_add = 0.0, costs.number("multiply_add")
    for node in nodes:
        if (result := node.outputs[0] if node.outputs else None) and not result.is_constant:
            products = multiply_add * _multiply_adds(node) * element_bytes(result.dtype)
            total += (sample_bytes(result) + products) * node.scope.runs
    return int(total * costs.number("negligible_share"))


def _multiply_adds(node: Node) -> int:
    if not node.is_a("Conv", "MatMul") or not all(value and value.shape for value in node.inputs[:2] + node.outputs):
        return 0
    per_element = (node.operand(1).shape or ())[1:] if node.op_type == "Conv" else (node.operand().shape or ())[-1:]
    return sample(product(per_element) * product(node.result.shape or ()))
