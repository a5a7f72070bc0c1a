"""Gives a model the local functions behind its calls of our operators."""

from collections.abc import Iterable

import onnx
from onnx import helper

from layoutopt.domains.ops.bodies import ARGMAX_WITH_FLATTEN, BODIES
from layoutopt.domains.ops.builders import DOMAIN, VERSION, make_attribute
from layoutopt.domains.ops.schemas import SCHEMAS, fitting_schema, refusal
from layoutopt.errors import ModelError
from layoutopt.files.protos import FIRST_IR_WITH_FUNCTIONS, nested_nodes, subgraphs

MIN_OPSET = 18
_FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS = 4


def add_definitions(model: onnx.ModelProto) -> None:
    """In place, and idempotent. A model without calls, or one that is refused, stays as it is."""
    callers = [function for function in model.functions if function.domain != DOMAIN and _calls(function.node)]
    calls = _calls(model.graph.node) + [call for function in callers for call in _calls(function.node)]
    if not calls:
        return
    importers: list[onnx.ModelProto | onnx.FunctionProto] = [model, *callers]
    opset = _standard_opset(model, calls[0])
    for importer in importers:
        _check_domain_version(importer)
    for call in calls:
        _check_form(call)

    for importer in importers:
        if all(entry.domain != DOMAIN for entry in importer.opset_import):
            importer.opset_import.add(domain=DOMAIN, version=VERSION)
    for call in calls:
        _fill_defaults(call)
    _replace_functions(model, calls, opset)
    _allow_functions(model)


def _calls(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    return [node for node in nested_nodes(nodes) if node.domain == DOMAIN]


def _label(call: onnx.NodeProto) -> str:
    return call.name or next(iter(call.output), "")


def _standard_opset(model: onnx.ModelProto, call: onnx.NodeProto) -> int:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    if opset < MIN_OPSET:
        raise refusal(
            call.op_type,
            _label(call),
            f"{DOMAIN} needs opset {MIN_OPSET} or later, but the model has {opset or 'none'}; "
            "export it with a later opset, or raise it with onnx.version_converter",
        )
    return opset


def _check_domain_version(importer: onnx.ModelProto | onnx.FunctionProto) -> None:
    for entry in importer.opset_import:
        if entry.domain == DOMAIN and entry.version != VERSION:
            raise ModelError(f"the model imports version {entry.version} of {DOMAIN}; import version {VERSION}")


def _check_form(call: onnx.NodeProto) -> None:
    fitting_schema(call.op_type, _label(call), [attribute.name for attribute in call.attribute], len(call.input))
    if len(call.output) != 1:
        raise refusal(call.op_type, _label(call), f"it has {len(call.output)} outputs; give it one")


def _fill_defaults(call: onnx.NodeProto) -> None:
    """A function can have defaults of its own only from IR 9."""
    given = {attribute.name for attribute in call.attribute}
    defaults = SCHEMAS[call.op_type].defaults
    call.attribute.extend(make_attribute(key, value) for key, value in defaults.items() if key not in given)


def _replace_functions(model: onnx.ModelProto, calls: list[onnx.NodeProto], opset: int) -> None:
    for index in reversed(range(len(model.functions))):
        if model.functions[index].domain == DOMAIN:
            del model.functions[index]
    bodies = BODIES | {"ArgMax": ARGMAX_WITH_FLATTEN} if any(map(_may_flatten, calls)) else BODIES
    for op_type in sorted({call.op_type for call in calls}):
        model.functions.append(_function(op_type, bodies[op_type], opset))


def _may_flatten(call: onnx.NodeProto) -> bool:
    return any(attribute.name == "flatten" and (attribute.i or attribute.ref_attr_name) for attribute in call.attribute)


def _function(op_type: str, body: str, opset: int) -> onnx.FunctionProto:
    schema = SCHEMAS[op_type]
    nodes = onnx.parser.parse_graph(f"body () => () {{ {body} }}").node
    imports = [helper.make_opsetid("", opset)]
    return helper.make_function(
        DOMAIN, op_type, list(schema.inputs), ["result"], nodes, imports, attributes=schema.attributes
    )


def _allow_functions(model: onnx.ModelProto) -> None:
    if model.ir_version < _FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS:
        nested = [graph for node in nested_nodes(model.graph.node) for graph in subgraphs(node)]
        for graph in (model.graph, *nested):
            _drop_initializers_from_inputs(graph)
    model.ir_version = max(model.ir_version, FIRST_IR_WITH_FUNCTIONS)


def _drop_initializers_from_inputs(graph: onnx.GraphProto) -> None:
    """IR 3 lists every constant among the inputs. Later, that would make it a default which the caller may override."""
    constants = {tensor.name for tensor in graph.initializer}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in constants:
            del graph.input[index]
