"""From a float result to a quantised one that reaches the goal, with what that cost."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from layoutopt import files
from layoutopt.algebra.orders import PermuteVector
from layoutopt.chips.quantisers import settings_of
from layoutopt.errors import AccuracyError, ModelError, UsageError
from layoutopt.files import Draft, Source, Weight
from layoutopt.files.protos import all_nodes, all_tensors
from layoutopt.graph.model import Graph, Node
from layoutopt.interface import Interface
from layoutopt.quantising import accounts, writing
from layoutopt.quantising.calibrated import Calibrated
from layoutopt.quantising.confirming import confirm
from layoutopt.quantising.evening import even_out
from layoutopt.quantising.judging import Judge, Metric, Trial
from layoutopt.quantising.raising import Search
from layoutopt.quantising.roles import NORMS, Roles
from layoutopt.quantising.samples import Calibration, Feeds, Sample, Samples
from layoutopt.quantising.store import Store
from layoutopt.quantising.writing import FLOAT, Part
from layoutopt.report.quantisation import Quantisation
from layoutopt.runtimes.reference import REFERENCE, RunError
from layoutopt.targets.target import Target

log = logging.getLogger(__name__)
SCHEMES = {"w8a16": (8, 16), "w8a8": (8, 8), "w4a16": (4, 16)}
MIN_SNR = 20.0
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_WHOLE_OPERATORS = dict.fromkeys(["newer_opset", "gelu", "hard_swish", "layer_norm_anywhere", "whole_norm"], True)
"""Rounded step by step, their formulas lose most."""
_WITH_UNEVEN_WEIGHTS = dict.fromkeys(["merged_branches", "affine_as_product", "gelu_host"], False)


class Wishes(NamedTuple):
    scheme: str | None = None
    calibration: Calibration | None = None
    min_snr: float | None = None
    keep_float: Sequence[str] = ()
    metric: Metric | None = None


class Quantised(NamedTuple):
    """As judged on the CPU. Its file stays until the next is made."""

    path: Path
    snr: float


class Conclusion(NamedTuple):
    draft: Draft
    report: Quantisation
    bits: dict[str, int]
    """What was raised, as a profile has it."""


@contextmanager
def quantiser_for(source: Source, interface: Interface, wishes: Wishes) -> Iterator["Quantiser | None"]:
    """Checks the arguments and all samples before any work is done. Leaves no file."""
    scheme, calibration, min_snr, _, metric = wishes
    if scheme is None:
        if calibration is not None or min_snr is not None or wishes.keep_float or metric:
            flags = "--calibration, --min-snr and --keep-float"
            raise UsageError(f"{flags} are for quantising; pass --quantise w8a16 too, or drop them")
        yield None
        return
    if str(scheme).lower() not in SCHEMES:
        raise UsageError(f"cannot quantise to {scheme!r}; choose w8a16 or w8a8, or w4a16 for a language model")
    if calibration is None:
        raise UsageError("quantising needs samples of real inputs; pass --calibration FILE.npz, or a folder of such")
    if min_snr is not None and (not isinstance(min_snr, Real) or math.isnan(min_snr)):
        raise UsageError(f"--min-snr is {min_snr!r}; give a number of dB")
    if metric is not None and (min_snr is None or not callable(metric)):
        raise UsageError("a metric is a function of both models' outputs, and needs its goal as `min_snr`")
    _check_is_float(source.proto)
    with files.scratch_folder() as folder:
        log.info("checking the samples")
        samples = Samples(calibration, source.proto, interface, folder)
        goal = MIN_SNR if min_snr is None else float(min_snr)
        yield Quantiser(source, interface, scheme.lower(), goal, wishes, samples, folder / "quantising")


@dataclass
class Quantiser:
    source: Source
    interface: Interface
    scheme: str
    goal: float
    wishes: Wishes
    samples: Samples
    folder: Path
    _target: Target = field(default_factory=Target)
    _trials: list[Trial] = field(default_factory=list)
    _last: tuple[Graph, Search, Judge] | None = None

    def suit(self, target: Target) -> Target:
        """With the forms that quantise well. Nodes inside functions would stay in float."""
        if target.channels_last and not target.inline:
            raise UsageError(
                f"the functions of target {target.name} would stay in float; "
                "pass --inline, or quantise for another target and then optimise that result for this one"
            )
        forms = _WHOLE_OPERATORS | dict(settings_of(target.chip).forms) | dict(target.forms) | _WITH_UNEVEN_WEIGHTS
        forms |= {"explicit_gemm": False} if forms.get("linear_as_conv") else {}
        patterns = [self.wishes.keep_float] if isinstance(self.wishes.keep_float, str) else self.wishes.keep_float
        suited = Target.load(target, inline=True, forms=forms, keep_float=[*target.keep_float, *patterns])
        self._target = suited if suited.chip or not self._target.chip else self._target
        return suited.folding_constants()

    def quantise(self, graph: Graph) -> Quantised:
        with _blaming_the_model():
            search, _ = self._search(graph)
            steps = search.fewest_steps(self.goal)
            model = writing.quantised(search.model, search.widths(steps))
            return Quantised(search.model.store.save(model, "quantised.onnx"), min(search.verdict(steps).snrs))

    def conclude(self, graph: Graph, rival: Callable[[], Draft] | None) -> Conclusion:
        """With the float result as a `rival`, the chip judges. Raises AccuracyError if not even float will do."""
        with _blaming_the_model():
            search, judge = self._search(graph)
            outcome = confirm(search, judge, self.goal, self._target.check_with, rival)
            widths, store = outcome.widths, search.model.store
            model = writing.quantised(search.model, widths)
            basics = self.scheme, self.samples.calibrating, self.samples.held_out, self.goal
            report = accounts.account(basics, search, outcome, judge, model, bool(self.wishes.metric))
        if outcome.verdict.score < self.goal:
            raise AccuracyError(report.refusal(), report)
        plain = self._widths(search.model, {})
        bits = {_key(part): width for part, width in widths.items() if width != plain[part]}
        return Conclusion(_draft_of(onnx.load(store.save(model)), self.source), report, bits)

    def _search(self, graph: Graph) -> tuple[Search, Judge]:
        if not self._last or self._last[0] is not graph:
            self._last, self._trials = None, self._trials or self._held_out()
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
            roles = Roles(graph, settings_of(self._target.chip), sorted(self._target.keep_float))
            accounts.check_patterns(roles)
            even_out(roles, store := Store(graph, self.folder), lambda: self._feeds("evening out the channels on"))
            model = Calibrated(roles, store, self._feeds("calibrating on"))
            judge = Judge(self._trials, roles.masks.flags, self.wishes.metric)
            start = self._widths(model, self._target.bits)
            self._last = graph, Search(model, start, judge, lambda node: self._target.cost([node])), judge
        return self._last[1:]

    def _widths(self, model: Calibrated, saved: Mapping[str, int]) -> dict[Part, int]:
        weights, activations = SCHEMES[self.scheme]
        widths: dict[Part, int] = dict.fromkeys(model.spreads, activations)
        widths |= dict.fromkeys(model.roles.products, 8)
        for node, layer in model.roles.layers.items():
            is_narrow = layer.axis is not None and node not in model.roles.tied.values()
            widths[node] = activations if node.is_a(*NORMS) else weights if is_narrow else max(8, weights)
        return {p: max(bits, saved.get(_key(p), 0)) if model.is_bounded(p) else FLOAT for p, bits in widths.items()}

    def _held_out(self) -> list[Trial]:
        names, session = [info.name for info in self.source.proto.graph.output], REFERENCE.load(self.source)
        trials = []
        for sample in self.samples.for_judging():
            with _blaming(sample):
                want = dict(zip(names, session.run(sample.feeds), strict=True))
            feeds = _transposed(sample.feeds, self.interface.input_vectors)
            trials.append(Trial(feeds, list(_transposed(want, self.interface.output_vectors).values())))
        return trials

    def _feeds(self, doing: str) -> Iterator[Feeds]:
        for done, sample in enumerate(self.samples.for_calibrating(), 1):
            log.info("%s sample %d of %d", doing, done, self.samples.calibrating)
            yield _transposed(sample.feeds, self.interface.input_vectors)


def _key(part: Part) -> str:
    return f"weight of {part.result.name}" if isinstance(part, Node) else part.name


def _transposed(arrays: dict[str, Any], vectors: Mapping[str, PermuteVector]) -> dict[str, Any]:
    return arrays | {name: arrays[name].transpose(vector).copy() for name, vector in vectors.items()}


def _check_is_float(model: onnx.ModelProto) -> None:
    marks = ("DequantizeLinear", "DynamicQuantizeLinear", "QLinear")
    if any(node.op_type.startswith(marks) for node in all_nodes(model)):
        raise UsageError("the model is quantised already; drop --quantise, or start from the float model")
    types = {tensor.data_type for tensor in all_tensors(model)}
    if types.union(info.type.tensor_type.elem_type for info in model.graph.input).intersection(_HALVES):
        raise UsageError("the model computes in 16-bit floats, which cannot hold the scales; export it in float32")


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
    except RunError as error:
        raise UsageError(f"the model does not run on {sample.title}: {error}") from None


@contextmanager
def _blaming_the_model() -> Iterator[None]:
    try:
        yield
    except RunError as error:
        raise ModelError(f"onnxruntime cannot run this model on the samples: {error}; check them") from None
