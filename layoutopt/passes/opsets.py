"""Takes a model down to the target's highest opset."""

import onnx
from onnx import helper, version_converter

from layoutopt.engine import Stage
from layoutopt.files import Draft
from layoutopt.files.protos import all_nodes
from layoutopt.graph.tidying import make_names_unique
from layoutopt.graph.writing import write
from layoutopt.passes.folding import fold_all_constants
from layoutopt.passes.functions import inline, read_again
from layoutopt.passes.rewriting import rewrites
from layoutopt.passes.runner import Fact, Pass, Work, until_stable
from layoutopt.rules.support import schema_of
from layoutopt.shapes.contents import MAX_ELEMENTS

_HIDDEN = "layoutopt.unconverted"
_SAME_SINCE = {
    "AveragePool": 11,
    "BatchNormalization": 9,
    "GridSample": 16,
    "LpPool": 11,
    "Pow": 12,
    "Shape": 1,
    "Split": 13,
}
"""From these opsets on, later versions only add types and attributes, or rename a mode."""
_lower = until_stable(rewrites(Stage.SIMPLIFY), Pass(fold_all_constants, needs=Fact.ALL), rewrites(Stage.LOWER))


def lower_opset(work: Work) -> bool:
    """What that opset lacks is lowered, and ONNX's converter does the rest."""
    highest, opset = work.options.target.max_opset, work.graph.opset
    if not highest or opset <= highest:
        return False
    work.graph = inline(work.graph, lambda function: True)  # the converter would drop them
    work.spoil(Fact.ALL)
    _lower(work)
    work.establish(Fact.ALL)
    stays = f"the opset stays {opset}, above the target's {highest}"
    for node in work.graph.main.all_nodes():
        if reason := work.limits.support.beyond_the_opset(node):
            work.tally.note(f"{stays}: {reason}, which {node.title} needs")
            return True
    make_names_unique(work.graph)
    draft = write(work.graph)
    try:
        draft = _converted(draft, highest)
    except (RuntimeError, version_converter.ConvertError) as error:
        work.tally.note(f"{stays}: ONNX's converter says {str(error).rpartition('failed: ')[2].strip()!r}")
    else:
        work.graph = read_again(work.graph, draft)
        work.tally.note(f"the opset goes from {opset} to {highest}")
    return True


def _converted(draft: Draft, opset: int) -> Draft:
    """The converter sees large weights as inputs, and not at all the nodes for which it knows no way down."""
    model, main = draft.proto, {tensor.name for tensor in draft.proto.graph.initializer}
    large = {t.name: weight for t, weight in draft.pending if t.name in main and weight.size > MAX_ELEMENTS}
    for tensor, weight in draft.pending:
        if tensor.name not in large:
            weight.write_into(tensor)
    inputs, kept = list(model.graph.input), [tensor for tensor in model.graph.initializer if tensor.name not in large]
    del model.graph.initializer[:]
    model.graph.initializer.extend(kept)
    declared = {info.name for info in inputs}
    stand_ins = (helper.make_tensor_value_info(n, w.dtype, w.shape) for n, w in large.items() if n not in declared)
    model.graph.input.extend(stand_ins)
    model.opset_import.append(helper.make_opsetid(_HIDDEN, 1))
    for node in all_nodes(model):
        if not node.domain:
            _respell(node, opset)
    model = version_converter.convert_version(model, opset)
    for node in all_nodes(model):
        node.domain = node.domain.removeprefix(_HIDDEN)
    model.opset_import.remove(helper.make_opsetid(_HIDDEN, 1))
    del model.graph.input[len(inputs) :], model.graph.value_info[:]
    return Draft(model, [(model.graph.initializer.add(name=n), weight) for n, weight in large.items()], draft.source)


def _respell(node: onnx.NodeProto, opset: int) -> None:
    old = schema_of(node.op_type, opset)
    if old and opset >= _SAME_SINCE.get(node.op_type, opset + 1):
        node.domain = _HIDDEN
        for attribute in list(node.attribute):
            if attribute.name not in old.attributes:  # it is at its default
                node.attribute.remove(attribute)
            elif node.op_type == "GridSample" and opset < 20 and attribute.s in (b"linear", b"cubic"):
                attribute.s = b"bi" + attribute.s
