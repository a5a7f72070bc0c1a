"""Turns spatial operators into calls of `layoutopt.nhwc`, and those back into operators between two Transposes."""

from collections.abc import Callable, Iterable, Sequence

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import ModelError
from layoutopt.graph.dtypes import movable_types
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.quantisation import round_trip_parameters
from layoutopt.rewrite.builder import Builder
from layoutopt.rewrite.parameters import ParameterEditor
from layoutopt.rules.frames import Frame, Piece
from layoutopt.rules.per_axis import resize_parameters, unscaled_axes
from layoutopt.rules.registry import is_understood
from layoutopt.rules.signature import NotProvenError, Signature, letters
from layoutopt.targets.channels_last import DOMAIN, VERSION, definition, function_name, image_rank, standard_operator
from layoutopt.targets.target import Target

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


def to_wrap(graph: Graph, target: Target) -> dict[Node, int]:
    """The nodes that the target wants channels-last, each with the rank of its image."""
    nodes = [node for node in graph.main.all_nodes() if node.op_type in target.channels_last and not node.domain]
    return {node: rank for node in nodes if (rank := _image_rank(node, graph.opset)) in (3, 4, 5)}


def _image_rank(node: Node, opset: int) -> int:
    image, weight = node.input(0), node.input(1) if node.op_type.startswith("Conv") else None
    has_images_only = all(node.outputs[:1]) and (node.op_type == "MaxPool" or not any(node.outputs[1:]))
    if not (image and node.outputs and has_images_only and is_understood(node.op_type, opset)):
        return 0
    if image.dtype not in movable_types(opset):
        return 0
    kernel = node.attributes.get("kernel_shape")
    return len(image.shape or (weight and weight.shape) or ((1, 1, *kernel) if kernel else ()))


def wrap(graph: Graph, ranks: dict[Node, int]) -> None:
    """Each call starts between two Transposes, which the solver then moves like any others."""
    for scope in list(graph.main.scopes()):
        builder, nodes, scope.nodes = Builder(scope, graph.opset), scope.nodes, []
        for node in nodes:
            if node not in ranks:
                scope.nodes.append(node)
                continue
            vector = orders.channels_last(ranks[node])
            node.outputs = list(filter(None, node.outputs))
            if _resizes_channels_last(node, graph.opset):
                _list_channels_first(node, vector, builder)
                scope.nodes.append(node)
            else:
                node.inputs[0] = builder.add(
                    "Transpose", [node.operand()], marked(node.operand().name, vector), perm=list(vector)
                )
                _append_and_turn_back(builder, node, vector)
            given = [index for index, value in enumerate(node.inputs) if value]
            node.domain, node.op_type = DOMAIN, function_name(node.op_type, ranks[node], given, len(node.outputs))
            node.inputs = list(filter(None, node.inputs))


def _resizes_channels_last(node: Node, opset: int) -> bool:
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


def _append_and_turn_back(builder: Builder, node: Node, vector: PermuteVector, quantiser: Node | None = None) -> None:
    """Appends a node whose results now come out transposed by `vector`, and Transposes that give the old ones."""
    results, node.outputs = list(filter(None, node.outputs)), []
    builder.scope.nodes.append(node)
    for old in results:
        value = node.add_output(marked(old.name, vector), old.dtype)
        if quantiser:
            value = _requantised(builder, value, quantiser)
            old.name = "layoutopt_rounded"  # its old name would promise the original's values
        old.producer = builder.add("Transpose", [value], perm=list(orders.invert(vector))).producer
        assert old.producer
        old.producer.outputs = [old]


def define(graph: Graph) -> None:
    """Adds a function for each call that has none."""
    if graph.opsets.get(DOMAIN, VERSION) != VERSION:
        raise ModelError(f"the model imports version {graph.opsets[DOMAIN]} of {DOMAIN}; upgrade layoutopt")
    called = {node.op_type for node in graph.main.all_nodes() if node.domain == DOMAIN}
    missing = called - {function.name for function in graph.functions if function.domain == DOMAIN}
    if functions := list(filter(None, (definition(name, graph.opset) for name in sorted(missing)))):
        graph.functions = [*graph.functions, *functions]
        graph.opsets = graph.opsets | {DOMAIN: VERSION}


def unwrap(graph: Graph, *, may_quantise: bool) -> dict[Node, Node]:
    """Replaces each call by its operator. Returns the Transposes that this adds, each with that operator."""
    flow = graph.dataflow()
    wrappers: dict[Node, Node] = {}
    exported = {value for scope in graph.main.scopes() for value, _ in scope.outputs}
    for scope in list(graph.main.scopes()):
        builder, nodes, scope.nodes = Builder(scope, graph.opset), scope.nodes, []
        for call in nodes:
            rank = image_rank(call)
            operator = standard_operator(call) if rank else None
            if not (rank and operator):
                scope.nodes.append(call)
                continue
            start, vector = len(scope.nodes), orders.invert(orders.channels_last(rank))
            image = builder.add("Transpose", [call.operand()], marked(call.operand().name), perm=list(vector))
            dequantiser = _exact([call.operand().producer], "DequantizeLinear") if may_quantise else None
            operator.inputs[0] = _requantised(builder, image, dequantiser) if dequantiser else image
            readers = list(flow.successors(call)) if may_quantise and exported.isdisjoint(call.outputs) else []
            _append_and_turn_back(builder, operator, vector, _exact(readers, "QuantizeLinear"))
            wrappers |= {node: operator for node in scope.nodes[start:] if node.op_type == "Transpose"}
    return wrappers


def _exact(nodes: Sequence[Node | None], op_type: str) -> Node | None:
    node = nodes[0] if len(nodes) == 1 else None
    return node if node and node.is_a(op_type) and round_trip_parameters(node) else None


def _requantised(builder: Builder, value: Value, like: Node) -> Value:
    """Keeps a quantised operator between its own DequantizeLinear and QuantizeLinear, and the Transpose too."""
    parameters = builder.quantisation_of(like)
    return builder.add("DequantizeLinear", [builder.add("QuantizeLinear", [value, *parameters]), *parameters])


def existing_wrappers(graph: Graph, ranks: dict[Node, int]) -> dict[Node, Node]:
    """What `unwrap` would return, had it made this graph. Empty unless each of the operators is wrapped."""
    flow = graph.dataflow()
    wrappers: dict[Node, Node] = {}

    def transposes_beside(node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> list[Node]:
        found, queue = [], list(neighbours(node))
        for other in queue:
            if other.is_a(*QUANTISERS):
                queue += neighbours(other)
            elif other.is_a("Transpose"):
                found.append(other)
        return found

    for operator, rank in ranks.items():
        vector = orders.channels_last(rank)
        for neighbours, perm, count in (
            (_image_maker, orders.invert(vector), 1),
            (flow.successors, vector, len(list(filter(None, operator.outputs)))),
        ):
            fitting = [n for n in transposes_beside(operator, neighbours) if n.attributes.get("perm") == list(perm)]
            if not fitting:
                return {}
            wrappers |= dict.fromkeys(fitting[:count], operator)
    return wrappers


def _image_maker(node: Node) -> list[Node]:
    image = node.input(0)
    return [image.producer] if image and image.producer else []
