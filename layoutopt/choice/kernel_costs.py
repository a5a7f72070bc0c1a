"""What a layout costs in onnxruntime on a CPU. `benchmarks/kernels.py` measures these figures.

The unit is the time that a plain Transpose takes for one element, so a loss compares directly with the bytes saved.
"""

from collections.abc import Iterable

from layoutopt.algebra.orders import Move
from layoutopt.algebra.sizes import Size, product, sample
from layoutopt.graph.dtypes import element_bytes, sample_bytes
from layoutopt.graph.model import Node
from layoutopt.rules.contractions import N, around_the_sum, data_slot
from layoutopt.rules.frames import Frame, Layout
from layoutopt.rules.signature import Recipe

# Time per element when the kernel works on the last axis, on the one before it, and on any other.
KERNELS = {
    "softmax": (1.2, 2.6, 15.3),
    "gather": (11.7, 0.7, 0.7),
    "reduce": (0.6, 1.6, 1.6),
    "variance": (0.6, 2.9, 2.9),  # off the last axis, the LayerNorm around it is no longer fused
    "scan": (4.4, 0.7, 0.7),
    "resize nearest": (0.5, 1.1, 1.1),
    "resize linear": (2.4, 0.8, 0.8),
}
# Time per element when the kernel walks the data in long runs, and in runs of at most SHORT_RUN elements.
RUNS = {"pointwise": (0.7, 7.2), "copy": (0.8, 2.3)}
SHORT_RUN = 8

MULTIPLY_ADD = 1 / 31
UNPACKED_PRODUCT = 0.14  # the share by which a product slows when its weight is not last, and so not packed ahead
UNPACKED_WEIGHT = 0.4
UNFUSED_BIAS = 0.7
SCATTERED_TRANSPOSE = 7.1
SHUFFLE_TIME = 0.5  # DepthToSpace against the Transpose that it replaces

NEGLIGIBLE_BYTES = 8192  # about what it takes to start a kernel
NEGLIGIBLE_SHARE = 0.003  # of the model's run time: a loss that cannot be told from noise


def kernel_time(frame: Frame, layout: Layout) -> float:
    """Only differences between the layouts of one node mean anything."""
    way = frame.signature
    if way.kernel == "product":
        return _product_time(frame, layout)
    if way.kernel not in KERNELS and way.kernel not in RUNS:
        return 0
    elements = max(sample(product(operand.sizes.values())) for operand in frame.operands.values())
    if way.kernel in RUNS:
        return elements * RUNS[way.kernel][_run_length(frame, layout) <= SHORT_RUN]
    after = _sizes_after(frame.axes(0, layout), way.works_on)
    return elements * KERNELS[way.kernel][min(2, len(after))]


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


def _product_time(frame: Frame, layout: Layout) -> float:
    way, data = frame.signature, data_slot(frame)
    before, depth, after = around_the_sum(frame, layout)
    rows, depth, width = (
        sample(size) for size in (product(before + after), depth, frame.operands[1 - data].sizes.get(N, 1))
    )
    is_gemm = way.recipe is Recipe.GEMM or bool(way.fronts)
    is_weight_first = bool(frame.operands[frame.first_output].front if is_gemm else after)
    if not is_weight_first:
        return rows * depth * width * MULTIPLY_ADD * UNPACKED_PRODUCT if after else 0
    lost = rows * depth * width * MULTIPLY_ADD * UNPACKED_PRODUCT + depth * width * UNPACKED_WEIGHT
    return lost + (rows * width * UNFUSED_BIAS if len(way.inputs) == 2 else 0)


def transpose_bytes(move: Move, size: int) -> int:
    """onnxruntime is fast where it swaps two blocks of axes or copies rows, and slow where it scatters elements."""
    copies_rows = move.perm[-1] == len(move.perm) - 1
    if copies_rows or move.perm in ((1, 0), (0, 2, 1)):
        return size
    return max(size, int(size * SCATTERED_TRANSPOSE) - NEGLIGIBLE_BYTES)


def negligible_loss(nodes: Iterable[Node]) -> int:
    """In bytes, from a rough estimate of the time that all nodes take."""
    total = 0.0
    for node in nodes:
        if (result := node.outputs[0] if node.outputs else None) and not result.is_constant:
            total += (
                sample_bytes(result) + MULTIPLY_ADD * _multiply_adds(node) * element_bytes(result.dtype)
            ) * node.scope.runs
    return int(total * NEGLIGIBLE_SHARE)


def _multiply_adds(node: Node) -> int:
    if not node.is_a("Conv", "MatMul") or not all(value and value.shape for value in node.inputs[:2] + node.outputs):
        return 0
    per_element = (node.operand(1).shape or ())[1:] if node.op_type == "Conv" else (node.operand().shape or ())[-1:]
    return sample(product(per_element) * product(node.result.shape or ()))
