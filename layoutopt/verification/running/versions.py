"""What the installed onnxruntime can load, and how to bring a model's versions within that."""

from functools import cache

import numpy as np
import onnx

from layoutopt.files.protos import plain_domain
from layoutopt.files.source import Source
from layoutopt.runtimes import reference
from layoutopt.verification.running.legacy import OLDEST_OPSET

_NEWEST_TRIED = 50  # onnxruntime may be newer than onnx, so only it knows
_SAFE_OPSET = {"": 17, "ai.onnx.ml": 3}
_SAFE_IR = 8
_FIRST_IR_WITH_PLAIN_INITIALIZERS = 4


def standard_opset(model: onnx.ModelProto) -> int:
    """Before IR version 3 a model named none, and meant the first."""
    named = [opset.version for opset in model.opset_import if not plain_domain(opset.domain)]
    return max(named, default=1 if model.ir_version < 3 else OLDEST_OPSET)


def make_loadable(header: onnx.ModelProto) -> None:
    if not header.opset_import and header.ir_version < 3:
        header.opset_import.add(version=OLDEST_OPSET)
    header.ir_version = max(_FIRST_IR_WITH_PLAIN_INITIALIZERS, _loadable_ir(header.ir_version))
    for opset in header.opset_import:
        if not plain_domain(opset.domain):
            opset.version = max(opset.version, OLDEST_OPSET)
    for opset in [*header.opset_import, *(opset for function in header.functions for opset in function.opset_import)]:
        opset.domain = plain_domain(opset.domain)
        opset.version = _loadable_opset(opset.domain, opset.version)


def too_new(model: onnx.ModelProto) -> str | None:
    """What the installed onnxruntime lacks for the model, if anything."""
    steps = [("opset", o.version, _loadable_opset(plain_domain(o.domain), o.version)) for o in model.opset_import]
    steps.append(("IR version", model.ir_version, _loadable_ir(model.ir_version)))
    lacks = " and ".join(f"{what} {wanted} ({most} at most)" for what, wanted, most in steps if most < wanted)
    return f"onnxruntime {reference.version()} does not load {lacks}" if lacks else None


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
    versions = range(min(wanted, _NEWEST_TRIED), _SAFE_IR, -1)
    return next((version for version in versions if _loads(version, {})), min(wanted, _SAFE_IR))


@cache
def _loadable_opset(domain: str, wanted: int) -> int:
    if domain not in _SAFE_OPSET:
        return wanted
    versions = range(min(wanted, _NEWEST_TRIED), _SAFE_OPSET[domain], -1)
    return next((v for v in versions if _loads(_SAFE_IR, {domain: v})), min(wanted, _SAFE_OPSET[domain]))


@cache
def misreads_empty_tensors() -> bool:
    """An older onnxruntime ignores a reduction's negative axes on an empty tensor, so it is no judge of those."""
    text = '<ir_version: 8, opset_import: ["" : 13]> probe (float[N,2] x) => (y) { y = ReduceMean<axes=[-1]>(x) }'
    (result,) = reference.REFERENCE.load(Source(onnx.parser.parse_model(text))).run({"x": np.zeros((0, 2), np.float32)})
    return bool(result.shape != (0, 1))


def _loads(ir_version: int, opsets: dict[str, int]) -> bool:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Neg", ["x"], ["y"])], "probe", [x], [y])
    imports = [onnx.helper.make_opsetid(*opset) for opset in (_SAFE_OPSET | opsets).items()]
    try:
        reference.REFERENCE.load(Source(onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph=graph)))
    except reference.RunError:
        return False
    return True
