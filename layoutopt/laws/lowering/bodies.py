"""An operator that ONNX defines as a function of simpler ones, as that function's body."""

from typing import Any

import onnx
from onnx import helper, numpy_helper

from layoutopt.engine import Match, Op, Replacement, Sketch, Value
from layoutopt.engine.proofs import proven, require
from layoutopt.graph.attributes import Attributes
from layoutopt.laws.lowering import lowering
from layoutopt.rules.schemas import schema_of

_UNFIT = (
    *("Softplus", "ReduceLogSumExp", "ReduceLogSum", "ReduceL2", "MeanVarianceNormalization", "Gemm"),  # overflow
    *("LogSoftmax", "Gelu"),  # have a lowering of their own
    *("Bernoulli", "Range", "SequenceMap"),  # draw, loop or read sequences
)
# Their bodies square the data, so they are the last resort of a target that lacks the operator on the right.
_NORMS = {
    "LayerNormalization": "LayerNormalization",
    "RMSNormalization": "RMSNormalization",
    "GroupNormalization": "InstanceNormalization",
}
_REDUCTIONS_OPSET = 18  # They mean the same before it, but have no body there.
FUNCTIONS = sorted(
    schema.name
    for schema in onnx.defs.get_all_schemas()
    if (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
    and not schema.domain
    and schema.name not in _UNFIT
)


@lowering(
    "function_body",
    "the body by which ONNX defines the operator",
    Op(FUNCTIONS, ...),
    "forbid=Mish x[2,3]: y = Mish(x)",
    "forbid=Celu x[2,3]: y = Celu<alpha=2.0>(x)",
    "forbid=Softsign,Shrink opset=13 x[2,3]: s = Softsign(x)  y = Shrink<lambd=0.25>(s)",
    "forbid=ReduceL1 opset=13 x[2,3,4]: y = ReduceL1(x, [1])",
    "forbid=LayerNormalization x[2,3,4] G[4] B[4]: y = LayerNormalization(x, G, B)",
)
def function_body(m: Match, op: Sketch) -> Replacement:
    support, safer = m.limits.support, _NORMS.get(m.root.op_type)
    is_lacking = support.highest_rank(m.root) is None and not (safer and support.ways(safer))
    require(is_lacking or support.beyond_the_opset(m.root))
    is_reduction = m.root.op_type.startswith("Reduce")
    schema = proven(schema_of(m.root.op_type, max(m.opset, _REDUCTIONS_OPSET) if is_reduction else m.opset))
    function, opset = _function(schema, m)
    values: dict[str, Value | None] = dict(zip(function.input, m.root.inputs, strict=False))
    if is_reduction and (axes := m.setting("axes")) is not None:
        values["axes"] = op.operand(axes)
    for node in function.node:
        operands, settings = [values.get(name) for name in node.input], _settings(node, m)
        values |= zip(node.output, _built(node, operands, settings, opset, op), strict=True)
    return {old: proven(values[name]) for old, name in zip(m.root.outputs, function.output, strict=False) if old}


def _function(schema: Any, m: Match) -> tuple[onnx.FunctionProto, int]:
    """The body for the model's opset or, failing that, the nearest."""
    versions = schema.function_opset_versions + schema.context_dependent_function_opset_versions
    opset = proven(min(versions, key=lambda version: (version > m.opset, abs(version - m.opset)), default=None))
    if opset in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(opset)), opset
    inputs, outputs = (["given" if value else "" for value in side] for side in (m.root.inputs, m.root.outputs))
    call = helper.make_node(m.root.op_type, inputs, outputs)
    call.attribute.extend(m.root.attributes.protos)
    types = [_type_of(value).SerializeToString() for value in m.root.inputs]
    text = schema.get_context_dependent_function_with_opset_version(opset, call.SerializeToString(), types)
    require(text)
    return onnx.FunctionProto.FromString(text), opset


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    sizes = None if value.shape is None else [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(value.dtype, sizes)


def _settings(node: onnx.NodeProto, m: Match) -> dict[str, Any]:
    require(not node.domain, not any(attribute.HasField("g") for attribute in node.attribute))
    passed = {each.name: m.setting(each.ref_attr_name) for each in node.attribute if each.ref_attr_name}
    return Attributes(node.attribute).values | passed


def _built(
    node: onnx.NodeProto, operands: list[Value | None], settings: dict[str, Any], opset: int, op: Sketch
) -> list[Value]:
    if node.op_type == "Constant":
        (numbers,) = settings.values()
        return [op.operand(numpy_helper.to_array(numbers) if isinstance(numbers, onnx.TensorProto) else numbers)]
    if node.op_type in ("Identity", "Cast", "CastLike"):
        return [op.cast(proven(operands[0]), settings.get("to") or proven(operands[-1]).dtype)]
    # What is an input in the body's opset may still be an attribute in the model's.
    names, own = proven(schema_of(node.op_type, opset)).inputs, proven(schema_of(node.op_type, op.opset))
    for slot, value in list(enumerate(operands))[own.max_input :]:
        settings[names[slot].name] = value and proven(value.numbers).tolist()
    settings = {name: setting for name, setting in settings.items() if name in own.attributes or setting}
    return op.several(len(node.output), node.op_type, *operands[: own.max_input], **settings)
