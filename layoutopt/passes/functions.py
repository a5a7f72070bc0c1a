"""Expands calls of local functions."""

from collections.abc import Callable
from dataclasses import replace

import networkx as nx
import onnx
from onnx import inliner

from layoutopt.domains.channels_last import DOMAIN as CHANNELS_LAST
from layoutopt.domains.ops.builders import DOMAIN as OUR_OPERATORS
from layoutopt.errors import ModelError
from layoutopt.files import Draft
from layoutopt.files.protos import all_nodes, nested_nodes
from layoutopt.graph.model import Graph
from layoutopt.graph.reading import read
from layoutopt.graph.tidying import make_names_unique
from layoutopt.graph.writing import write
from layoutopt.passes.runner import Work
from layoutopt.rules.schemas import schema_of

_ADVICE = "leave out --inline, and choose a target that does not inline"


def open_functions(work: Work) -> bool:
    """The model's own. Ours have rules, and so stay calls for longer."""
    return _inline_if_asked(work, lambda function: not _is_ours(function))


def open_our_operators(work: Work) -> bool:
    """Once their layouts are chosen. What they are made of is then open to all passes, as in a second run."""
    return _inline_if_asked(work, lambda function: function.domain == OUR_OPERATORS)


def open_our_functions(work: Work) -> bool:
    has_changed = _inline_if_asked(work, _is_ours)
    if work.options.target.inline:
        work.graph.opsets.pop(CHANNELS_LAST, None)
    return has_changed


def _inline_if_asked(work: Work, selects: Callable[[onnx.FunctionProto], bool]) -> bool:
    old = work.graph
    work.graph = inline(old, selects) if work.options.target.inline else old
    return work.graph is not old


def _is_ours(function: onnx.FunctionProto) -> bool:
    return function.domain in (OUR_OPERATORS, CHANNELS_LAST)


def inline(graph: Graph, selects: Callable[[onnx.FunctionProto], bool]) -> Graph:
    """A graph without the selected functions. Its shapes are still to be inferred."""
    chosen = [function for function in graph.functions if selects(function)]
    if not chosen:
        return graph
    make_names_unique(graph)
    imported = {entry.domain: entry.version for function in chosen for entry in function.opset_import}
    draft = write(replace(graph, opsets=graph.opsets | {d: v for d, v in imported.items() if d not in graph.opsets}))
    for function in filter(selects, draft.proto.functions):
        _adopt_opset(function, graph.opset)
    try:
        model = _expand(draft.proto, chosen)
    except Exception as error:  # its C++ raises several unrelated types
        reason = str(error).splitlines()[0]
        raise ModelError(f"cannot inline the model's functions ({reason}); {_ADVICE}") from None
    if left := [function.name for function in model.functions if selects(function) and _is_called(function, model)]:
        raise ModelError(f"cannot inline `{left[0]}`, whose opset differs from the model's; {_ADVICE}")
    result = read_again(graph, replace(draft, proto=model))
    result.functions = [function for function in result.functions if not selects(function)]
    used = {node.domain for node in result.main.all_nodes()} | {function.domain for function in result.functions}
    for domain in {function.domain for function in chosen} - used - {""}:
        result.opsets.pop(domain, None)
    make_names_unique(result)
    return result


def read_again(graph: Graph, draft: Draft) -> Graph:
    """From a draft of this graph that one of ONNX's tools has changed."""
    result = read(replace(graph.source, proto=draft.proto), {tensor.name: weight for tensor, weight in draft.pending})
    result.samples = graph.samples
    _keep_origins(graph, result)
    for old, new in ((graph.main.inputs, result.main.inputs), (graph.main.outputs, result.main.outputs)):
        declared = {value.name: info for value, info in old}  # a value may go by a working name
        new[:] = [(value, declared.get(value.name, info)) for value, info in new]
    return result


def _keep_origins(old: Graph, new: Graph) -> None:
    """The inliner keeps the names of tensors, and puts a function's nodes where the call stood, its results last."""
    makers = {value.name: node for node in old.main.all_nodes() for value in node.outputs if value}
    maker = None
    for node in reversed(list(new.main.all_nodes())):
        maker = next((makers[value.name] for value in node.outputs if value and value.name in makers), maker)
        node.origins = maker.origins if maker else ()


def _expand(model: onnx.ModelProto, chosen: list[onnx.FunctionProto]) -> onnx.ModelProto:
    """ONNX's inliner ignores the defaults of attributes. So callers go first, and each call is given its defaults."""
    calls: nx.DiGraph[tuple[str, str]] = nx.DiGraph()
    calls.add_nodes_from((function.domain, function.name) for function in chosen)
    for function in chosen:
        callees = {(node.domain, node.op_type) for node in nested_nodes(function.node)}
        calls.add_edges_from(((function.domain, function.name), callee) for callee in callees if callee in calls)
    defaults = {(f.domain, f.name, f.overload): f.attribute_proto for f in chosen}
    for generation in list(nx.topological_generations(calls)):
        for node in all_nodes(model):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(
                a for a in defaults.get((node.domain, node.op_type, node.overload), ()) if a.name not in given
            )
        model = inliner.inline_selected_functions(model, sorted(generation))
    return model


def _adopt_opset(function: onnx.FunctionProto, opset: int) -> None:
    """ONNX's inliner wants the model's opset, even where the function's operators are the same in both."""
    op_types = {node.op_type for node in nested_nodes(function.node) if not node.domain}
    for entry in function.opset_import:
        if not entry.domain and opset and all(_since(op, entry.version) == _since(op, opset) for op in op_types):
            entry.version = opset


def _since(op_type: str, opset: int) -> int | None:
    return schema.since_version if (schema := schema_of(op_type, opset)) else None


def _is_called(function: onnx.FunctionProto, model: onnx.ModelProto) -> bool:
    return any(
        (node.domain, node.op_type) == (function.domain, function.name) for node in nested_nodes(model.graph.node)
    )
