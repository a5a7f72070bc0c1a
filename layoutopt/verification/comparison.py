"""Chooses between running two models whole and running them region by region."""

from contextlib import closing
from dataclasses import replace
from operator import attrgetter

import numpy as np
import onnx

from layoutopt.errors import CannotVerifyError
from layoutopt.files.protos import nested_nodes
from layoutopt.files.source import Source
from layoutopt.interface import ports
from layoutopt.runtimes import reference
from layoutopt.runtimes.reference import ReferenceChild
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.regions import compare_regions
from layoutopt.verification.judging.whole import compare_whole
from layoutopt.verification.results import Verification
from layoutopt.verification.running import versions
from layoutopt.verification.running.preparation import prepare_pair
from layoutopt.verification.running.program import Program
from layoutopt.verification.settings import Settings

Operator = tuple[str, str]
_operator = attrgetter("domain", "op_type")


def compare_on_each_sample(a: Source, b: Source, settings: Settings) -> Verification:
    """The first that differs, or else the weakest, with the trials of all."""
    found: list[Verification] = []
    for interface in settings.interface.each_sample():
        found.append(compare(a, b, replace(settings, interface=interface, trials=1 if found else settings.trials)))
        if not found[-1].agree:
            break
    weakest = max(found, key=lambda one: (not one.agree, one.mood != "good", one.max_error))
    return replace(weakest, trials=sum(one.trials for one in found))


def compare(a: Source, b: Source, settings: Settings) -> Verification:
    """Whether `b` computes what `a` does. Raises CannotVerifyError if nothing of `a` can be run."""
    pair = Pair(*prepare_pair(a, b, settings.seed), settings)
    if difference := pair.interface_difference():
        return Verification(False, False, first_difference=difference)
    if not pair.a.outputs:
        raise CannotVerifyError("the model has no outputs to compare; pass --no-verify to go without")
    lack = versions.too_new(a.proto) or versions.too_new(b.proto)
    try:
        with np.errstate(all="ignore"):  # overflows and NaNs are the models' own
            result = _compare(pair, a.proto)
    except CannotVerifyError as error:
        if lack:
            raise CannotVerifyError(f"{lack}; upgrade onnxruntime, or pass --no-verify to go without") from error
        raise
    notes = [f"{lack}, so a lowered copy was run; upgrade onnxruntime to check the model as it is"] if lack else []
    notes += result.notes
    if list(pair.a.inputs) != list(pair.b.inputs) or list(pair.a.outputs) != list(pair.b.outputs):
        notes.append("the inputs or outputs are in another order, and were matched by name")
    return replace(result, notes=tuple(dict.fromkeys(notes)))


def _compare(pair: Pair, original: onnx.ModelProto) -> Verification:
    changed = versions.changed_operators(original)
    if _nodes_using(pair.a, changed):
        opaque = _nodes_using(pair.a, changed | _unknown_operators(pair.a))
    else:
        try:
            return _compare_whole(pair)
        except reference.LoadError as error:
            opaque = _nodes_using(pair.a, _unknown_operators(pair.a) | _without_kernel(pair.a, error))
            if not opaque:
                message = f"onnxruntime cannot load the model ({error}); pass --no-verify to go without"
                raise CannotVerifyError(message) from error
    declared = {value.name: value.type for value in [*original.graph.value_info, *original.graph.output]}
    return compare_regions(pair, opaque, declared)


def _compare_whole(pair: Pair) -> Verification:
    given = pair.a.initializers.keys() | pair.settings.interface.pinned_inputs
    if not any(ports.has_free_sizes(kind) for name, kind in pair.a.inputs.items() if name not in given):
        return compare_whole(pair)
    with closing(ReferenceChild()) as child:
        if child.start():
            return compare_whole(pair, child)
    result = compare_whole(pair)
    return replace(result, notes=(*result.notes, "sizes of 0 and 1 were not tried, as no child process can be started"))


def _unknown_operators(program: Program) -> set[Operator]:
    functions = program.header.functions
    used = {_operator(node) for node in nested_nodes([*program.nodes, *(node for f in functions for node in f.node)])}
    return used - reference.known_operators() - {(function.domain, function.name) for function in functions}


def _without_kernel(program: Program, error: reference.LoadError) -> set[Operator]:
    """A known operator may have no kernel for its types, such as a Conv of doubles."""
    if error.position is None or "Could not find an implementation" not in str(error):
        return set()
    return {_operator(program.nodes[error.position])}


def _nodes_using(program: Program, operators: set[Operator]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need and that use one of the operators, be it in a subgraph or a function."""
    if not operators:
        return []
    affected = set(operators)
    functions = {
        (f.domain, f.name): {_operator(node) for node in nested_nodes(f.node)} for f in program.header.functions
    }
    while callers := {name for name, body in functions.items() if name not in affected and body & affected}:
        affected |= callers
    needed = (program.nodes[index] for index in program.upstream(program.outputs))
    return [node for node in needed if any(_operator(inner) in affected for inner in nested_nodes([node]))]
