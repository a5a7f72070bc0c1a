"""Inputs on which a model runs and what it answers, for those who run it in another runtime."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from layoutopt.errors import CannotVerifyError
from layoutopt.files.source import Source
from layoutopt.interface import Interface, ports
from layoutopt.interface.ports import Data, Extents, Values
from layoutopt.runtimes.reference import LoadError
from layoutopt.verification.feeds.trials import run_reference
from layoutopt.verification.judging.closeness import judge
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.judging.twins import Twin
from layoutopt.verification.running.preparation import prepare_pair
from layoutopt.verification.settings import Settings


class SampleRun(NamedTuple):
    """Both in the layouts that the interface asks for. The outputs are in the model's order."""

    feeds: Values
    outputs: list[Data]


def sample_run(source: Source, interface: Interface) -> SampleRun:
    """The verifier's first trial. Raises CannotVerifyError if onnxruntime does not run the model."""
    program, _ = prepare_pair(source, source, 0)
    try:
        trial = run_reference(program, Settings(interface)).trials[0]
    except LoadError as error:
        raise CannotVerifyError(f"onnxruntime cannot load the model ({error})") from error
    outputs = _laid_out(trial.outputs, interface.output_vectors)
    feeds = _laid_out(trial.draw.feeds(), interface.input_vectors)
    return SampleRun(feeds, [outputs[output.name] for output in source.proto.graph.output])


def outputs_agree(want: Sequence[Data], got: Sequence[Data], rtol: float = 1e-3) -> bool:
    """Each value is judged at its own scale, by `rtol` or by its type's tolerance if that is wider."""
    tolerance = Tolerance(coarsest_rtol=rtol)
    return len(want) == len(got) and not any(
        judge(ours, _stored_like(ours, theirs), tolerance).problem for ours, theirs in zip(want, got, strict=True)
    )


def _laid_out(values: Values, vectors: Mapping[str, Extents]) -> Values:
    return {name: Twin(name, name, vectors.get(name, ())).arrange(value) for name, value in values.items()}


def _stored_like(want: Data, got: Data) -> Data:
    """Runtimes add and drop axes of size 1, and have types of their own for integers and narrow floats."""
    if (
        not isinstance(want, np.ndarray)
        or not isinstance(got, np.ndarray)
        or want.squeeze().shape != got.squeeze().shape
    ):
        return got
    with np.errstate(all="ignore"):
        converted = got.astype(want.dtype).reshape(want.shape)
    return converted if ports.is_float(want.dtype) or np.array_equal(converted.ravel(), got.ravel()) else got
