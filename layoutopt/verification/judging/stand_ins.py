"""Guesses the types and shapes of what operators that cannot be run would write."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import helper

from layoutopt.errors import CannotVerifyError
from layoutopt.interface import ports
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds import uses
from layoutopt.verification.feeds.trials import run_reference
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.runner import Runner, shapes_at
from layoutopt.verification.settings import Settings

Types = dict[str, onnx.TypeProto]


def guess_types(pair: Pair, opaque: list[onnx.NodeProto], declared: Types) -> list[Types]:
    """Best first: what is declared or else the like of the operator's first operand, and then any shape."""
    made = [name for node in opaque for name in node.output if name]
    stated = {name: declared[name] for name in made if name in declared and ports.tensor_type(declared[name]).elem_type}
    shapes = {name: tuple(shape) for name, shape in pair.settings.interface.input_shapes.items()}
    program = _with_stand_ins(pair.a, opaque, stated)
    inferred = uses.infer_types(program, shapes)
    elements = {name: ports.tensor_type(inferred.get(name, onnx.TypeProto())).elem_type for name in made}
    shapeless = {name: helper.make_tensor_type_proto(elements[name] or onnx.TensorProto.FLOAT, None) for name in made}
    guesses = [{name: inferred[name] if elements[name] else shapeless[name] for name in made}, shapeless]
    dims = [ports.dims_of(name, kind) for name, kind in guesses[0].items()]
    if any(each is None or str in map(type, each) for each in dims):
        with suppress(RunError, CannotVerifyError):
            guesses.insert(1, shapeless | _measured(_with_stand_ins(pair.a, opaque, {}), made, pair.settings))
    return guesses


def _with_stand_ins(program: Program, opaque: list[onnx.NodeProto], stated: Types) -> Program:
    gone = {node.name for node in opaque}
    nodes = [each for node in program.nodes for each in (_identities(node, stated) if node.name in gone else [node])]
    return replace(program, nodes=nodes, inputs=program.inputs | stated)


def _identities(node: onnx.NodeProto, stated: Types) -> Iterator[onnx.NodeProto]:
    for name in node.output:
        if name and name not in stated and node.input and node.input[0]:
            yield helper.make_node("Identity", [node.input[0]], [name])


def _measured(program: Program, names: list[str], settings: Settings) -> Types:
    """Inference loses free sizes that a run still finds."""
    feeds = run_reference(program, replace(settings, trials=1)).trials[0].draw.feeds()
    elements = Runner(program, names).elements
    shapes = shapes_at(program, elements, feeds)
    return {name: helper.make_tensor_type_proto(elements[name], shape) for name, shape in shapes.items()}
