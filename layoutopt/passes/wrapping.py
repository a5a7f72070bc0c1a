"""Turns spatial operators into calls of `layoutopt.nhwc`."""

from collections.abc import Sequence

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import is_positive, product
from layoutopt.domains.channels_last import make_call
from layoutopt.graph.builder import Builder
from layoutopt.graph.dtypes import movable_types
from layoutopt.graph.matching import RESHAPES
from layoutopt.graph.model import Node, Value
from layoutopt.graph.quantisation import round_trip_parameters
from layoutopt.graph.tidying import drop_unread
from layoutopt.passes.runner import Work
from layoutopt.rules.frames import Frame, Piece
from layoutopt.rules.parameters import ParameterEditor
from layoutopt.rules.per_axis import interpolates_alike, resize_parameters, unscaled_axes
from layoutopt.rules.registry import is_understood
from layoutopt.rules.signature import NotProvenError, Signature, letters


def to_wrap(work: Work) -> dict[Node, int]:
    """The nodes that the target wants channels-last, each with the rank of its image."""
    nodes = [node for node in work.index.nodes(sorted(work.options.target.channels_last)) if not node.domain]
    ranks = {node: rank for node in nodes if (rank := _image_rank(node, work.graph.opset)) in (3, 4, 5)}
    # Compilers know `[batch, groups, -1]` as PyTorch's GroupNorm, and lay it out themselves.
    is_left = work.options.target.uses("group_norm")
    return {n: rank for n, rank in ranks.items() if not (is_left and rank == 3 and n.is_a("InstanceNormalization"))}


def _image_rank(node: Node, opset: int) -> int:
    image, weight = node.input(0), node.input(1) if node.op_type.startswith("Conv") else None
    has_images_only = all(node.outputs[:1]) and (node.op_type == "MaxPool" or not any(node.outputs[1:]))
    if not (image and node.outputs and has_images_only and is_understood(node.op_type, opset)):
        return 0
    if image.dtype not in movable_types(opset) or (resizes_channels_last(node, opset) and not interpolates_alike(node)):
        return 0
    if node.is_a("PRelu") and not _has_a_slope_per_channel(node):
        return 0
    if node.is_a("InstanceNormalization") and _is_fed_and_may_be_empty(image):
        return 0  # onnxruntime survives an image with no pixels only in the caller's own memory
    kernel = node.attributes.get("kernel_shape")
    return len(image.shape or (weight and weight.shape) or ((1, 1, *kernel) if kernel else ()))


def _is_fed_and_may_be_empty(image: Value) -> bool:
    source = image
    while source.producer and source.producer.is_a("Identity", *RESHAPES):
        source = source.producer.operand()
    return source.producer is None and not is_positive(product((image.shape or ())[2:]))


def _has_a_slope_per_channel(node: Node) -> bool:
    image, slope = node.operand(0).shape or (), node.operand(1).shape or ()
    return [axis for axis, size in enumerate(slope, len(image) - len(slope)) if size != 1] == [1]


def wrap(work: Work) -> bool:
    """Each call starts between two Transposes, which the solver then moves like any others."""
    graph, ranks = work.graph, to_wrap(work)
    if not ranks:
        return False
    for scope in list(graph.main.scopes()):
        builder, nodes, scope.nodes = Builder(scope, graph.opset), scope.nodes, []
        for node in nodes:
            if node not in ranks:
                scope.nodes.append(node)
                continue
            vector = orders.channels_last(ranks[node])
            if resizes_channels_last(node, graph.opset):
                _list_channels_first(node, vector, builder)
                scope.nodes.append(node)
            else:
                node.inputs[0] = builder.add(
                    "Transpose", [node.operand()], marked(node.operand().name, vector), perm=list(vector)
                )
                append_and_turn_back(builder, node, vector)
            make_call(node, ranks[node])
    drop_unread(graph, constants_only=True)
    return True


def resizes_channels_last(node: Node, opset: int) -> bool:
    try:
        unscaled = unscaled_axes(node, opset) if node.op_type in ("Resize", "Upsample") else "b"
    except NotProvenError:
        return False
    return "b" not in unscaled and letters(len(node.operand().shape or ()))[-1] in unscaled and bool(node.result.shape)


def _list_channels_first(node: Node, vector: PermuteVector, builder: Builder) -> None:
    labels = letters(len(vector))
    way = Signature((labels,), (labels,), resize_parameters(node, builder.opset), whole=labels)
    frame = Frame(way, [value.shape if value else None for value in node.inputs], [node.result.shape])
    layout = tuple(Piece(labels[axis]) for axis in orders.invert(vector))
    editor = ParameterEditor(node, list(node.inputs), frame, layout, builder)
    node.inputs, node.attributes = editor.inputs, editor.attributes


def append_and_turn_back(builder: Builder, node: Node, vector: PermuteVector, quantiser: Node | None = None) -> None:
    """Appends a node whose results now come out transposed by `vector`, and Transposes that give the old ones."""
    results, node.outputs = list(filter(None, node.outputs)), []
    builder.scope.nodes.append(node)
    for old in results:
        value = node.add_output(marked(old.name, vector), old.dtype)
        if quantiser:
            value = builder.requantised(value, quantiser)
            old.name = "layoutopt_rounded"  # its old name would promise the original's values
        old.producer = builder.add("Transpose", [value], perm=list(orders.invert(vector))).producer
        assert old.producer
        old.producer.outputs = [old]


def can_quantise(work: Work) -> bool:
    return work.options.target.forbidden.isdisjoint(["QuantizeLinear", "DequantizeLinear"])


def exact(nodes: Sequence[Node | None], op_type: str) -> Node | None:
    node = nodes[0] if len(nodes) == 1 else None
    return node if node and node.is_a(op_type) and round_trip_parameters(node) else None
