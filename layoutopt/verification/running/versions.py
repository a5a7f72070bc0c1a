"""What the installed onnxruntime can load, and how to bring a newer model down to it."""

from functools import cache

import onnx

from layoutopt.files.protos import plain_domain
from layoutopt.files.source import Source
from layoutopt.runtimes import reference

_NEWEST_KNOWN = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
_SAFE_OPSET = {"": 17, "ai.onnx.ml": 3}
_SAFE_IR = 8
_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def lower(header: onnx.ModelProto) -> None:
    header.ir_version = max(_FIRST_IR_WITH_PLAIN_INITIALIZERS, _loadable_ir(header.ir_version))
    for opset in [*header.opset_import, *(opset for function in header.functions for opset in function.opset_import)]:
        opset.domain = plain_domain(opset.domain)
        opset.version = _loadable_opset(opset.domain, opset.version)


def lowering_notes(model: onnx.ModelProto) -> list[str]:
    steps = [("IR version", model.ir_version, _loadable_ir(model.ir_version))]
    steps += [("opset", o.version, _loadable_opset(plain_domain(o.domain), o.version)) for o in model.opset_import]
    return [f"onnxruntime does not load {what} {was}; a copy at {now} was run" for what, was, now in steps if now < was]


def changed_operators(model: onnx.ModelProto) -> set[tuple[str, str]]:
    """The operators, by domain and type, that mean something else in the lowered copy."""
    changed = set()
    for opset in model.opset_import:
        domain = plain_domain(opset.domain)
        loadable = _loadable_opset(domain, opset.version)
        if loadable < opset.version:
            schemas = (schema for schema in onnx.defs.get_all_schemas_with_history() if schema.domain == domain)
            changed |= {(domain, s.name) for s in schemas if loadable < s.since_version <= opset.version}
    return changed


@cache
def _loadable_ir(wanted: int) -> int:
    versions = range(min(wanted, onnx.IR_VERSION), _SAFE_IR, -1)
    return next((version for version in versions if _loads(version, {})), min(wanted, _SAFE_IR))


@cache
def _loadable_opset(domain: str, wanted: int) -> int:
    if domain not in _NEWEST_KNOWN:
        return wanted
    versions = range(min(wanted, _NEWEST_KNOWN[domain]), _SAFE_OPSET[domain], -1)
    return next((v for v in versions if _loads(_SAFE_IR, {domain: v})), min(wanted, _SAFE_OPSET[domain]))


def _loads(ir_version: int, opsets: dict[str, int]) -> bool:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    imports = [onnx.helper.make_opsetid(*opset) for opset in (_SAFE_OPSET | opsets).items()]
    try:
        reference.REFERENCE.load(Source(onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph=graph)))
    except reference.RunError:
        return False
    return True
