"""Gives each call of `layoutopt.nhwc` its function, or writes it out as its operator between two Transposes."""

from layoutopt.algebra import orders
from layoutopt.algebra.marks import marked
from layoutopt.domains.channels_last import DOMAIN, VERSION, definition, image_rank, standard_operator
from layoutopt.errors import ModelError
from layoutopt.graph.builder import Builder
from layoutopt.graph.index import Index
from layoutopt.graph.model import Graph, Node
from layoutopt.graph.tidying import drop_unread
from layoutopt.passes.runner import Fact, Work
from layoutopt.passes.wrapping import append_and_turn_back, can_quantise, exact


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
            start, vector = len(scope.nodes), orders.invert(orders.channels_last(rank))
            image = builder.add("Transpose", [call.operand()], marked(call.operand().name), perm=list(vector))
            dequantiser = exact([call.operand().producer], "DequantizeLinear") if may_quantise else None
            operator.inputs[0] = builder.requantised(image, dequantiser) if dequantiser else image
            quantiser = exact([readers[value] for value in call.outputs if value and may_quantise], "QuantizeLinear")
            append_and_turn_back(builder, operator, vector, quantiser)
            wrappers |= {node: operator for node in scope.nodes[start:] if node.op_type == "Transpose"}
    return wrappers
