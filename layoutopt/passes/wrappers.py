"""Operators that the target wants channels-last are calls of `layoutopt.nhwc` while layouts are chosen.

Written out, a call is its operator between two Transposes: the wrappers.
"""

from collections.abc import Sequence
from dataclasses import replace

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.algebra.orders import PermuteVector
from layoutopt.algebra.sizes import is_positive, product
from layoutopt.choice.prices import bytes_moved
from layoutopt.domains.channels_last import DOMAIN, VERSION, definition, image_rank, make_call, standard_operator
from layoutopt.errors import ModelError
from layoutopt.graph.builder import Builder
from layoutopt.graph.dtypes import movable_types, sample_bytes
from layoutopt.graph.index import Index
from layoutopt.graph.lifting import Lifting
from layoutopt.graph.model import RESHAPES, Graph, Node, Value
from layoutopt.graph.quantisation import quantisation, round_trip_parameters
from layoutopt.graph.tidying import drop_unread
from layoutopt.passes.runner import Fact, Work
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
    is_left = work.options.target.own_wrappers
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
            builder.origins, vector = node.origins, orders.channels_last(ranks[node])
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


def read_wrappers(work: Work) -> None:
    spatial, index, calls = to_wrap(work), work.index, []
    ends = [
        _wrapper(node) for node in index.nodes(["Transpose"]) if spatial and node.input(0) and any(node.outputs[:1])
    ]
    after = {nodes[0].operand(): nodes for nodes in ends}
    taken: set[Node] = set()
    for node, rank in spatial.items():
        call = None if resizes_channels_last(node, work.graph.opset) else _as_call(node, rank, after, work)
        if call and taken.isdisjoint(call.members):
            calls.append(call)
            taken.update(call.members)
        elif not work.outline:
            sizes = [sample_bytes(value) * node.scope.runs for value in (node.operand(), *node.outputs) if value]
            work.tally.implied = (work.tally.implied[0] + len(sizes), work.tally.implied[1] + sum(sizes))
    if calls and work.options.target.inline and not work.outline:
        moved = bytes_moved(work.graph, [node for node in taken if node.is_a("Transpose")])
        work.tally.before = replace(work.tally.before, wrapper_transposes=len(moved), wrapper_bytes=sum(moved.values()))
    if calls:
        work.existing_calls = Lifting(calls), work.changes
        work.spoil(Fact.NOTHING)


def _wrapper(last: Node) -> list[Node]:
    """A node, behind the QuantizeLinear and DequantizeLinear that feed it if there are such."""
    dequantiser = last.fed_by("DequantizeLinear")
    quantiser = dequantiser and dequantiser.fed_by("QuantizeLinear")
    return [quantiser, dequantiser, last] if quantiser and dequantiser else [last]


def _as_call(node: Node, rank: int, after: dict[Value, list[Node]], work: Work) -> Node | None:
    index, may_quantise = work.index, can_quantise(work)
    vector, results = orders.channels_last(rank), list(filter(None, node.outputs))
    leading, afters = _wrapper(node), [after[value] for value in results if value in after]
    first = leading[0].fed_by("Transpose")
    if first is None or len(afters) < len(results) or not _turns_by(first, orders.invert(vector)):
        return None
    if not all(_turns_by(nodes[-1], vector) for nodes in afters):
        return None
    # A wrapper repeats the quantisers that stand beside it, and has no others.
    beside = [exact([first.operand().producer], "DequantizeLinear")]
    beside += [exact([index.only_reader(nodes[-1].result)], "QuantizeLinear") for nodes in afters]
    for nodes, like in zip([leading, *afters], beside, strict=True):
        if set(map(quantisation, nodes[:-1])) != ({quantisation(like)} if like and may_quantise else set()):
            return None
    members = (first, *leading, *(member for nodes in afters for member in nodes))
    outputs: list[Value | None] = [nodes[-1].result for nodes in afters]
    is_apart = all(member.scope is node.scope for member in members) and node.operand() not in node.inputs[1:]
    if not (is_apart and index.is_closed(members, filter(None, outputs))):
        return None
    call = replace(node, inputs=[first.operand(), *node.inputs[1:]], outputs=outputs, members=members)
    make_call(call, rank)
    return call


def _turns_by(node: Node, vector: PermuteVector) -> bool:
    return node.is_a("Transpose") and bool(node.attributes.get("perm") == list(vector))


def finish_calls(work: Work) -> bool:
    target, wrappers = work.options.target, {}
    if not target.inline:
        _define(work.graph)
    elif work.existing_calls and work.existing_calls[1] == work.changes:
        lifting, _ = work.existing_calls
        lifting.undo()
        wrappers = {node: call for call in lifting.composites for node in call.members if node.is_a("Transpose")}
    else:
        wrappers = _unwrap(work.graph, may_quantise=can_quantise(work))
    if wrappers or work.existing_calls:
        drop_unread(work.graph, constants_only=True)
        work.spoil(Fact.ALL)
        work.establish(Fact.UNIQUE_NAMES)
    work.wrappers = {transpose.result.name: operator for transpose, operator in wrappers.items()}
    return bool(wrappers)


def _define(graph: Graph) -> None:
    """Adds a function for each call that has none."""
    if graph.opsets.get(DOMAIN, VERSION) != VERSION:
        raise ModelError(f"the model imports version {graph.opsets[DOMAIN]} of {DOMAIN}; upgrade layoutopt")
    called = {node.op_type for node in graph.main.all_nodes() if node.domain == DOMAIN}
    missing = called - {function.name for function in graph.functions if function.domain == DOMAIN}
    if functions := list(filter(None, (definition(name, graph.opset) for name in sorted(missing)))):
        graph.functions = [*graph.functions, *functions]
        graph.opsets = graph.opsets | {DOMAIN: VERSION}


def _unwrap(graph: Graph, *, may_quantise: bool) -> dict[Node, Node]:
    """Replaces each call by its operator. Returns the Transposes that this adds, each with that operator."""
    index = Index(graph)
    readers = {value: index.only_reader(value) for node in graph.main.all_nodes() for value in node.outputs if value}
    wrappers: dict[Node, Node] = {}
    for scope in list(graph.main.scopes()):
        builder, nodes, scope.nodes = Builder(scope, graph.opset), scope.nodes, []
        for call in nodes:
            rank = image_rank(call)
            operator = standard_operator(call) if rank else None
            if not (rank and operator):
                scope.nodes.append(call)
                continue
            builder.origins = call.origins
            start, vector = len(scope.nodes), orders.invert(orders.channels_last(rank))
            image = builder.add("Transpose", [call.operand()], marked(call.operand().name, vector), perm=list(vector))
            dequantiser = exact([call.operand().producer], "DequantizeLinear") if may_quantise else None
            operator.inputs[0] = builder.requantised(image, dequantiser) if dequantiser else image
            quantiser = exact([readers[value] for value in call.outputs if value and may_quantise], "QuantizeLinear")
            append_and_turn_back(builder, operator, vector, quantiser)
            wrappers |= {node: operator for node in scope.nodes[start:] if node.op_type == "Transpose"}
    return wrappers
