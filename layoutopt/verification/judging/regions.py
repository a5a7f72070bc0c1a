"""Compares models that onnxruntime cannot run whole, one region between the missing operators at a time.

What such an operator reads becomes an output of a region, and what it writes becomes an input that is fed at random.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace

import onnx
from onnx import helper

from layoutopt.errors import CannotVerifyError
from layoutopt.runtimes.reference import LoadError
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.stand_ins import Types, guess_types
from layoutopt.verification.judging.twins import Twin
from layoutopt.verification.judging.whole import compare_whole
from layoutopt.verification.results import Coverage, Difference, Verification
from layoutopt.verification.running.program import Program

log = logging.getLogger(__name__)


def compare_regions(pair: Pair, opaque: list[onnx.NodeProto], declared: Types) -> Verification:
    """`opaque` are the first model's nodes that cannot run, and `declared` the types that it states, rightly or not."""
    operators = tuple(sorted({".".join(filter(None, (node.domain, node.op_type))) for node in opaque}))
    counterparts = [pair.b.producer(next(filter(None, node.output))) for node in opaque]
    for ours, theirs in zip(opaque, counterparts, strict=True):
        if difference := _altered(pair, ours, theirs):
            return Verification(False, False, first_difference=difference)
    cut = replace(pair, a=_without(pair.a, opaque), b=_without(pair.b, list(filter(None, counterparts))))
    guesses = guess_types(pair, opaque, declared)
    results, failures, covered = [], [], set()
    for outputs, outcome in _outcomes(cut, guesses):
        if isinstance(outcome, Verification):
            results.append(outcome)
            covered |= {cut.a.nodes[index].name for index in cut.a.upstream(outputs)} & pair.a.given_names.keys()
        else:
            failures.append(f"the region that ends in {outputs[0]!r} was not run: no shapes were found that it accepts")
    difference = next((result.first_difference for result in results if not result), None)
    if not covered and not difference:
        raise CannotVerifyError(
            f"onnxruntime cannot run {', '.join(map(repr, operators))}, nor anything around it; "
            "pass --no-verify to go without"
        )
    outputs_run = [output for result in results for output in result.outputs]
    return Verification(
        agree=difference is None,
        verified=False,
        max_error=max(result.max_error for result in results),
        trials=max(result.trials for result in results),
        outputs=tuple(output for output in outputs_run if output.name in pair.a.outputs),
        intermediates_compared=sum(result.intermediates_compared for result in results)
        + sum(output.name not in pair.a.outputs for output in outputs_run),
        first_difference=difference,
        coverage=Coverage(len(covered), len(pair.a.nodes), len(results), len(results) + len(failures), operators),
        notes=(*failures, *(note for result in results for note in result.notes)),
    )


def _altered(pair: Pair, ours: onnx.NodeProto, theirs: onnx.NodeProto | None) -> Difference | None:
    """A node that cannot be run can still be seen to be the same."""
    name = next(filter(None, ours.output))
    # A standard operator has a rule, and may rightly have changed with its layout.
    if theirs is None or (not ours.domain and _signature(ours) != _signature(theirs)):
        raise CannotVerifyError(
            f"onnxruntime cannot run {ours.op_type!r}, and the second model does not make {name!r} in the same "
            "way; pass --no-verify to go without"
        )
    if _signature(ours) != _signature(theirs):
        return pair.difference_at(Twin(name, name), f"its node is not the first model's {ours.op_type!r}, unchanged")
    return None


def _signature(node: onnx.NodeProto) -> object:
    # Subgraphs may have been optimised, and cannot be compared without running them.
    attributes = {each.name: each for each in node.attribute if not each.HasField("g") and not each.graphs}
    return node.domain, node.op_type, list(node.output), [bool(name) for name in node.input], attributes


def _without(program: Program, opaque: list[onnx.NodeProto]) -> Program:
    taps = {node.name: _taps(node) for node in opaque}
    nodes = [each for node in program.nodes for each in taps.get(node.name, [node])]
    made = {name for node in opaque for name in node.output}
    outputs = {name: kind for name, kind in program.outputs.items() if name not in made}
    outputs |= {tap.output[0]: onnx.TypeProto() for each in taps.values() for tap in each}
    return replace(program, nodes=nodes, outputs=outputs)


def _taps(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Give the node's operands names that are the same in both models."""
    made = next(filter(None, node.output))
    names = {f"input {slot} of the node that makes {made}": name for slot, name in enumerate(node.input) if name}
    return [helper.make_node("Identity", [operand], [tap]) for tap, operand in names.items()]


def _regions(program: Program) -> list[list[str]]:
    """The outputs, grouped so that no two groups share a computation."""
    import networkx

    graph: networkx.Graph[str] = networkx.Graph()
    graph.add_nodes_from(program.outputs)
    for node, operands in zip(program.nodes, program.operands, strict=True):
        if node.op_type != "Constant" and node.output:
            computed = (name for name in [*operands, *node.output] if name in program.positions)
            graph.add_edges_from((node.output[0], name) for name in computed if not program.constant(name))
    group_of = {name: index for index, names in enumerate(networkx.connected_components(graph)) for name in names}
    groups: dict[int, list[str]] = {}
    for name in program.outputs:
        groups.setdefault(group_of[name], []).append(name)
    return list(groups.values())


def _outcomes(cut: Pair, guesses: list[Types]) -> Iterator[tuple[list[str], Verification | None]]:
    """Skip connections join much of a model into one region. If that does not run, its first stretches still may."""
    regions = _regions(cut.a)
    for number, outputs in enumerate(regions, 1):
        log.info("checking region %d of %d", number, len(regions))
        pending = sorted(outputs, key=lambda name: cut.a.positions.get(name, -1))
        outcome = _compare_region(cut, pending, guesses)
        while outcome is None and len(pending) > 1:
            first = _compare_region(cut, pending[:1], guesses)
            if first is None:
                break
            yield [pending.pop(0)], first
            if len(pending) == 1:
                outcome = _compare_region(cut, pending, guesses)
        yield pending, outcome


def _compare_region(cut: Pair, outputs: list[str], guesses: list[Types]) -> Verification | None:
    for fed in guesses:
        try:
            return compare_whole(_region(cut, outputs, fed))
        except (LoadError, CannotVerifyError) as error:
            log.debug("the region that ends in %r does not run: %s", outputs[0], error)
    return None


def _region(cut: Pair, outputs: list[str], fed: Types) -> Pair:
    used = {name for program in (cut.a, cut.b) for name in program.read_by(program.upstream(outputs))}.union(outputs)

    def within(program: Program) -> Program:
        inputs = {name: kind for name, kind in (program.inputs | fed).items() if name in used}
        return replace(program, inputs=inputs, outputs={name: program.outputs[name] for name in outputs})

    shapes = {name: shape for name, shape in cut.settings.interface.input_shapes.items() if name in used}
    data = {name: values for name, values in cut.settings.interface.input_data.items() if name in used}
    settings = replace(cut.settings, interface=replace(cut.settings.interface, input_shapes=shapes, input_data=data))
    return Pair(within(cut.a), within(cut.b), settings)
