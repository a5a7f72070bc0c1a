"""Runs the stages' files beside the whole model, which checks them and gives each stage its samples."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import onnx

from layoutopt.errors import CannotVerifyError, MismatchError, UsageError
from layoutopt.files import Source
from layoutopt.files.protos import all_nodes
from layoutopt.interface import Interface, ports
from layoutopt.interface.ports import Values
from layoutopt.runtimes.reference import REFERENCE, RunError
from layoutopt.shipping.chunks import Run
from layoutopt.verification import outputs_agree, sample_run
from layoutopt.verification.running.preparation import is_random, seed_draws

log = logging.getLogger(__name__)
_RTOL = 1e-5
_OR_GO_WITHOUT = "pass --no-verify to go without"


def runner(source: Source, title: str) -> Run:
    """Each random node is seeded by its name, and so draws the same in the whole and in its stage."""
    if any(map(is_random, all_nodes(source.proto))):
        source = replace(source, proto=onnx.ModelProto.FromString(source.proto.SerializeToString()))
        draws = list(filter(is_random, all_nodes(source.proto)))
        seed_draws(draws, 0, {node.output[0] for node in draws})
    try:
        session = REFERENCE.load(source)
    except RunError as error:
        raise CannotVerifyError(f"onnxruntime cannot load {title} ({error}); {_OR_GO_WITHOUT}") from None
    names = [output.name for output in source.proto.graph.output]
    return lambda feeds: dict(zip(names, session.run(feeds), strict=True))


def feeds_of(source: Source, interface: Interface) -> Iterator[Values]:
    """The user's samples. What they lack is drawn."""
    needed = ports.declared_inputs(source.proto).keys() - {tensor.name for tensor in source.proto.graph.initializer}
    for each in interface.each_sample():
        if needed <= each.input_data.keys():
            yield each.turned_data(source.proto)
        else:
            yield sample_run(source, each).feeds


def rehearse(title: str, feeds: Values, whole: Run, stages: Sequence[tuple[Source, Run]]) -> list[Values]:
    """The feeds of each stage. Raises MismatchError unless the chain gives what the whole does."""
    log.info("running %s through the whole and through the stages", title)
    try:
        want = whole(feeds)
    except RunError as error:
        raise UsageError(f"the model does not run on {title} ({error}); give inputs that it takes") from None
    tensors, own, bug = dict(feeds), [], "nothing was written, and this is a bug worth reporting"
    for source, run in stages:
        own.append({name: tensors[name] for name in ports.declared_inputs(source.proto) if name in tensors})
        try:
            tensors |= run(own[-1])
        except RunError as error:
            raise MismatchError(f"stage {len(own)} does not run on {title} ({error}); {bug}") from None
    for name, values in want.items():
        if not outputs_agree([values], [tensors[name]], _RTOL):
            raise MismatchError(f"on {title}, the stages give another `{name}` than the whole model; {bug}")
    return own
