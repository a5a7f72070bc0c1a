"""From a float result to a quantised one, with what that cost."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from layoutopt import files
from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import AccuracyError, ModelError, UsageError
from layoutopt.files import Draft, Source, Weight
from layoutopt.files.protos import all_nodes, all_tensors
from layoutopt.graph.model import Graph
from layoutopt.interface import Interface
from layoutopt.laws.explicit_gemm import explicit_gemm
from layoutopt.laws.linear_as_conv import linear_as_conv
from layoutopt.quantising import worker
from layoutopt.quantising.probe import Sums
from layoutopt.quantising.samples import Calibration, Feeds, Sample, Samples
from layoutopt.report.origins import origin_of
from layoutopt.report.quantisation import LayerLoss, OutputLoss, Quantisation
from layoutopt.report.wording import some_of
from layoutopt.runtimes.noise import decibels, powers
from layoutopt.runtimes.reference import CrashError, ReferenceChild, RunError
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)
ACTIVATION_BITS = {"w8a16": 16, "w8a8": 8}
MIN_SNR = 10.0
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_SATURATED_STEPS = 0.5


@dataclass(frozen=True)
class Quantised:
    """Its files stay in `folder` for as long as the quantiser is open."""

    folder: Path
    outputs: tuple[OutputLoss, ...]
    remarks: worker.Remarks

    @property
    def path(self) -> Path:
        return self.folder / worker.QUANTISED

    @property
    def snr(self) -> float:
        return min(output.snr for output in self.outputs)


@contextmanager
def quantiser_for(
    source: Source, interface: Interface, scheme: str | None, calibration: Calibration | None, min_snr: float | None
) -> Iterator["Quantiser | None"]:
    """Checks the arguments and all samples before any work is done. Leaves neither a process nor a file."""
    if scheme is None:
        if calibration is not None or min_snr is not None:
            raise UsageError("--calibration and --min-snr are for quantising; pass --quantise w8a16 too, or drop them")
        yield None
        return
    if str(scheme).lower() not in ACTIVATION_BITS:
        raise UsageError(f"cannot quantise to {scheme!r}; choose {' or '.join(ACTIVATION_BITS)}")
    if calibration is None:
        raise UsageError("quantising needs samples of real inputs; pass --calibration FILE.npz, or a folder of such")
    if min_snr is not None and (not isinstance(min_snr, Real) or math.isnan(min_snr)):
        raise UsageError(f"--min-snr is {min_snr!r}; give a number of dB")
    _check_is_float(source.proto)
    with files.scratch_folder() as folder, closing(ReferenceChild(folder)) as child:
        log.info("checking the samples")
        samples = Samples(calibration, source.proto, interface, folder)
        least = MIN_SNR if min_snr is None else float(min_snr)
        yield Quantiser(source, interface, scheme.lower(), least, samples, child, folder)


@dataclass
class Quantiser:
    source: Source
    interface: Interface
    scheme: str
    min_snr: float
    samples: Samples
    child: ReferenceChild
    folder: Path
    runs: int = 0
    convs_only: bool = False
    """Whether no other weights get a scale per channel."""

    def suit(self, target: Target) -> Target:
        """With the forms that quantise well, unless it says otherwise. The quantiser does not look into functions."""
        if target.channels_last and not target.inline:
            raise UsageError(
                f"onnxruntime's quantiser would leave the functions of target {target.name} in float; "
                "pass --inline, or quantise for another target and then optimise that result for this one"
            )
        forms = dict(target.forms)
        if target.own_wrappers:
            forms = {linear_as_conv.form.name: True} | forms | {explicit_gemm.form.name: False}
        suited = Target.load(target, inline=True, forms=forms).folding_constants()
        self.convs_only |= suited.uses(linear_as_conv.form.name)
        return suited

    def quantise(self, draft: Draft, graph: Graph) -> Quantised:
        """`draft` is the written form of `graph`."""
        self.runs += 1
        (folder := self.folder / f"result{self.runs}").mkdir()
        draft.save_for_now(folder / worker.FLOAT)
        floats = {value.name for value in graph.main.values() if value.dtype == onnx.TensorProto.FLOAT}
        with _blaming_the_model():
            self.child.call(worker.start, folder, floats)
            for sample in _counted("calibrating on", self.samples.for_calibrating(), self.samples.calibrating):
                with _blaming(sample):
                    self.child.call(worker.calibrate, self._turned(sample.feeds))
            log.info("quantising")
            remarks = self.child.call(worker.quantise, folder, ACTIVATION_BITS[self.scheme], self.convs_only)
            return Quantised(folder, self._compare(files.load(folder / worker.QUANTISED)), remarks)

    def conclude(self, quantised: Quantised, graph: Graph) -> tuple[Draft, Quantisation]:
        """Raises AccuracyError if too little is left."""
        with _blaming_the_model():
            layers = self._layers(quantised, graph)
        notes = tuple(_notes(quantised.remarks, graph))
        samples = self.samples
        found = Quantisation(
            self.scheme, samples.calibrating, samples.held_out, self.min_snr, quantised.outputs, layers, notes
        )
        if quantised.snr < self.min_snr:
            raise AccuracyError(found.refusal(), found)
        return _draft_of(onnx.load(quantised.path), self.source), found

    def _compare(self, quantised: Source) -> tuple[OutputLoss, ...]:
        names = [info.name for info in self.source.proto.graph.output]
        old, new, sums = self.child.load(self.source), self.child.load(quantised), np.zeros((len(names), 2))
        for sample in _counted("judging on", self.samples.for_judging(), self.samples.held_out):
            with _blaming(sample):
                want = _transposed(dict(zip(names, old.run(sample.feeds), strict=True)), self.interface.output_vectors)
            got = new.run(self._turned(sample.feeds))
            sums += [powers(want[name], values) for name, values in zip(names, got, strict=True)]
        return tuple(OutputLoss(name, decibels(*row)) for name, row in zip(names, sums.tolist(), strict=True))

    def _layers(self, quantised: Quantised, graph: Graph) -> tuple[LayerLoss, ...]:
        log.info("comparing the layers")
        tensors = self.child.call(worker.start_probe, quantised.folder, quantised.remarks.masks.tensors)
        total = sum(self.child.call(worker.probe, self._turned(feeds)) for _, feeds in self.samples.for_judging())
        makers = {value.name: value.producer for value in graph.main.values()}
        return tuple(
            LayerLoss(
                name=tensor,
                op_type=op_type,
                snr=decibels(sums.signal, sums.noise),
                own_snr=decibels(sums.signal, sums.own_noise),
                saturates=sums.steps > _SATURATED_STEPS * self.samples.held_out,
                source=origin_of(makers.get(tensor)),
            )
            for (tensor, op_type), sums in zip(tensors, map(Sums._make, np.asarray(total).tolist()), strict=True)
        )

    def _turned(self, feeds: Feeds) -> Feeds:
        return _transposed(feeds, self.interface.input_vectors)


def _transposed(arrays: dict[str, Any], vectors: Mapping[str, PermuteVector]) -> dict[str, Any]:
    return arrays | {name: arrays[name].transpose(vector).copy() for name, vector in vectors.items()}


def _counted(doing: str, samples: Iterator[Sample], total: int) -> Iterator[Sample]:
    for done, sample in enumerate(samples):
        log.info("%s sample %d of %d", doing, done + 1, total)
        yield sample


def _check_is_float(model: onnx.ModelProto) -> None:
    if any(node.op_type == "DequantizeLinear" or node.op_type.startswith("QLinear") for node in all_nodes(model)):
        raise UsageError("the model is quantised already; drop --quantise, or start from the float model")
    types = {tensor.data_type for tensor in all_tensors(model)}
    if types.union(info.type.tensor_type.elem_type for info in model.graph.input).intersection(_HALVES):
        raise UsageError("the model computes in 16-bit floats, which cannot hold the scales; export it in float32")


def _notes(remarks: worker.Remarks, graph: Graph) -> Iterator[str]:
    if (masks := remarks.masks).tensors:
        yield (
            f"a mask's {masks.old:.3g} became {masks.new:g}, so that it does not set the range of the scores; "
            "that is not exact, but far enough below all scores that the samples gave"
        )
    if remarks.unbounded:
        yield f"what meets infinity or NaN stays in float: {some_of([f'`{name}`' for name in remarks.unbounded])}"
    if with_bodies := sorted({node.op_type for node in graph.main.nodes if node.bodies}):
        yield f"what is inside {' and '.join(with_bodies)} stays in float, as the quantiser does not enter subgraphs"


def _draft_of(model: onnx.ModelProto, source: Source) -> Draft:
    """With its weights pending, so that it can be saved at any size."""
    weights = [
        (tensor.name, Weight(tensor, None))
        for tensor in onnx.GraphProto(initializer=model.graph.initializer).initializer
    ]
    del model.graph.initializer[:]
    return Draft(model, [(model.graph.initializer.add(name=name), weight) for name, weight in weights], source)


@contextmanager
def _blaming(sample: Sample) -> Iterator[None]:
    try:
        yield
    except CrashError:
        raise
    except RunError as error:
        raise UsageError(f"the model does not run on {sample.title}: {error}") from None


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ModelError(f"onnxruntime cannot quantise this model: {error}; drop --quantise") from None
