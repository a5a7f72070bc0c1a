"""Takes a model down to the target's highest opset, or up to one whose operators the target gains by."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper, numpy_helper

from layoutopt.algebra.sizes import fixed
from layoutopt.engine import Stage
from layoutopt.engine.change import changes_at
from layoutopt.files import Source
from layoutopt.graph.attributes import NO_ATTRIBUTES, Attributes
from layoutopt.graph.builder import Builder
from layoutopt.graph.model import Graph, Node, Value
from layoutopt.graph.tidying import drop_unread, make_names_unique
from layoutopt.passes.folding import fold_all_constants
from layoutopt.passes.functions import inline
from layoutopt.passes.limits import refusal
from layoutopt.passes.rewriting import rewrites
from layoutopt.passes.runner import Fact, Pass, Work, until_stable
from layoutopt.rules.registry import OLDEST_OPSET
from layoutopt.rules.schemas import schema_of
from layoutopt.rules.versions import SOFTMAXES, InexpressibleError, Spelling, respelled
from layoutopt.runtimes.reference import REFERENCE, RunError
from layoutopt.targets.forms import LAWS, NEWER_OPSET
from layoutopt.verification.running.versions import too_new

_HIGHEST_WORTHWHILE = 23
"""It has the last of the operators that a law writes for a formula."""
_lower = until_stable(rewrites(Stage.SIMPLIFY), Pass(fold_all_constants, needs=Fact.ALL), rewrites(Stage.LOWER))


def lower_opset(work: Work) -> bool:
    """What that opset lacks is lowered, and the rest is spelled as it is there."""
    highest, opset = work.options.target.max_opset, work.graph.opset
    if not highest or opset <= highest:
        return False
    work.graph = inline(work.graph, lambda function: True)  # each names an opset of its own
    work.spoil(Fact.ALL)
    _lower(work)
    work.establish(Fact.ALL)
    try:
        change_opset(work.graph, highest)
        work.tally.note(f"the opset goes from {opset} to {highest}")
    except InexpressibleError as error:
        work.tally.note(f"the opset stays {opset}, above the target's {highest}: {error}")
    return True


def raise_opset(work: Work) -> bool:
    """To the lowest opset that has all that the target's laws would write or, failing that, some of it."""
    target, opset = work.options.target, work.graph.opset
    highest = min(target.max_opset or _HIGHEST_WORTHWHILE, _HIGHEST_WORTHWHILE, onnx.defs.onnx_opset_version())
    if not (target.uses(NEWER_OPSET.name) and OLDEST_OPSET <= opset < highest):
        return False
    lacking = {name for name in _written_at(highest, work) if not schema_of(name, opset)}
    firsts = {next(at for at in range(opset, highest + 1) if schema_of(name, at)): name for name in sorted(lacking)}
    for node in work.index.nodes(target.operators):
        least = min((way.get("min_opset", 0) for way in work.limits.support.ways(node.op_type)), default=0)
        firsts |= {least: f"the target's {node.op_type}"} if opset < least <= highest and not node.domain else {}
    for wanted, name in sorted(firsts.items(), reverse=True):
        try:
            change_opset(work.graph, wanted)
        except InexpressibleError as error:
            work.tally.note(f"{name} stays spelled out, since the model cannot go to opset {wanted}: {error}")
        else:
            work.tally.note(
                f"the opset goes from {opset} to {wanted}, which has {name}; a profile's `max_opset` limits that"
            )
            return True
    return False


def _written_at(opset: int, work: Work) -> Iterator[str]:
    """The operators that the target takes, and that its laws would write if the model had this opset."""
    index, target, limits = copy(work.index), work.options.target, work.limits
    index.graph = replace(work.graph, opsets=work.graph.opsets | {"": opset})
    ahead = limits._replace(opset=opset, support=target.support(opset))
    for law in LAWS:
        if law.stage in (Stage.RECOGNISE, Stage.LOWER) and target.uses(law.form.name):
            roots = [n for n in index.nodes(law.pattern.op_types) if not law.form.is_required or refusal(n, limits)]
            for change in (each for root in roots for each in changes_at(root, law, index, ahead, work.options.rules)):
                if change.is_sound() and target.uses(law.form.name, change.key):
                    yield from (node.op_type for node in change.added if not node.domain and not refusal(node, ahead))


def change_opset(graph: Graph, wanted: int) -> None:
    """Of a graph whose shapes are known. If it raises InexpressibleError, nothing has changed."""
    spellings = {}
    for node in graph.main.all_nodes():
        try:
            spellings[node] = respelled(node, graph.opset, wanted)
        except InexpressibleError as error:
            raise InexpressibleError(f"{error}, which {node.title} needs") from None
    if graph.functions:
        raise InexpressibleError("it has functions, which --inline opens")
    _require_kernels({node: spelling for node, spelling in spellings.items() if spelling}, graph.opset, wanted)
    for scope in list(graph.main.scopes()):
        builder, nodes, scope.nodes = Builder(scope, wanted), scope.nodes, []
        for node in nodes:
            if spelling := spellings[node]:
                node.op_type, node.attributes = spelling.op_type, NO_ATTRIBUTES.replace(**spelling.attributes)
                node.inputs = [
                    builder.constant(v, "setting") if isinstance(v, np.ndarray) else v for v in spelling.inputs
                ]
            if node.is_a(*SOFTMAXES) and graph.opset < 13 <= wanted:
                _add_on_merged_axes(node, builder)
            else:
                scope.nodes.append(node)
    graph.opsets[""] = wanted
    drop_unread(graph, constants_only=True)
    make_names_unique(graph)


def _add_on_merged_axes(node: Node, builder: Builder) -> None:
    """Before opset 13, a Softmax takes all axes from `axis` on as one."""
    x, axis, builder.origins = node.operand(), node.attributes.get("axis"), node.origins
    long = [at for at in range(len(x.shape or ()))[axis:] if x.shape and x.shape[at] != 1]
    if axis == -1 or (x.shape and not long[1:]):
        node.attributes = node.attributes.replace(axis=long[0] if long and axis != -1 else axis)
        builder.scope.nodes.append(node)
        return
    sizes = fixed(x.shape or ())
    shape = builder.integers(sizes, "shape") if sizes else builder.add("Shape", [x])
    merged = builder.add(node.op_type, [builder.add("Flatten", [x], axis=axis)])
    node.op_type, node.inputs = "Reshape", [merged, shape]
    node.attributes = NO_ATTRIBUTES if sizes or builder.opset < 14 else NO_ATTRIBUTES.replace(allowzero=1)
    builder.scope.nodes.append(node)


def _require_kernels(spellings: Mapping[Node, Spelling], opset: int, wanted: int) -> None:
    """onnxruntime knows fewer opsets than ONNX, and lacks some operators in some of them."""
    if wanted > opset and (reason := too_new(onnx.ModelProto(opset_import=[helper.make_opsetid("", wanted)]))):
        raise InexpressibleError(reason)
    kinds = {(n.op_type, *(v and v.dtype for v in n.inputs)): n for n in spellings if n.inputs and not n.bodies}
    for node in kinds.values():
        own = Spelling(node.op_type, list(node.inputs), node.attributes.values)
        if not _loads(spellings[node], node.outputs, wanted) and _loads(own, node.outputs, opset):
            raise InexpressibleError(f"onnxruntime does not run {node.title} in opset {wanted}")


def _loads(spelling: Spelling, outputs: Sequence[Value | None], opset: int) -> bool:
    names = ["" if value is None else f"in{slot}" for slot, value in enumerate(spelling.inputs)]
    node = helper.make_node(spelling.op_type, names, [f"out{slot}" for slot in range(len(outputs))])
    node.attribute.extend(Attributes().replace(**spelling.attributes).protos)
    graph = helper.make_graph([node], "probe", [], list(map(helper.make_empty_tensor_value_info, node.output)))
    for name, value in zip(names, spelling.inputs, strict=True):
        if isinstance(value, Value):
            graph.input.append(helper.make_tensor_value_info(name, value.dtype, None))
        elif value is not None:
            graph.initializer.append(numpy_helper.from_array(value, name))
    try:
        REFERENCE.load(Source(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)))
    except RunError:
        return False
    return True
