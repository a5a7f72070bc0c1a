"""optimize, explain, verify and measure."""

import gc
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import get_args

from layoutopt import files, pipeline
from layoutopt.checking import check_is_emulated, check_on_chip, inspect_values, verify_on_chip
from layoutopt.checking.quantised import quantise_result
from layoutopt.chips.finding import find_runtime
from layoutopt.choice.plan import Strategy
from layoutopt.errors import CannotVerifyError, MismatchError, UsageError
from layoutopt.files import Draft, ModelLike, Source
from layoutopt.hints import find_hints
from layoutopt.inputs import load, other_inputs
from layoutopt.interface import Interface, Layouts, describe
from layoutopt.interface.sample_sets import SampleSet
from layoutopt.passes.validity import blaming_invalid
from layoutopt.pipeline import Options
from layoutopt.quantising.judging import Metric
from layoutopt.quantising.quantiser import Wishes, quantiser_for
from layoutopt.quantising.samples import Calibration
from layoutopt.report.measurement import Measurement
from layoutopt.report.report import Report
from layoutopt.result import Result
from layoutopt.search import Effort, Subject, hold_contest, survey
from layoutopt.targets.target import UNCHANGED, Target, TargetLike
from layoutopt.verification import Settings, Verification, compare, compare_on_each_sample

log = logging.getLogger(__name__)


def optimize(
    model: ModelLike,
    *,
    target: TargetLike | None = None,
    strategy: Strategy = "optimal",
    inline: bool = False,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    fix_shapes: bool = False,
    verify: bool = True,
    deep: bool = False,
    measure: str | None = None,
    effort: float | None = None,
    quantise: str | None = None,
    calibration: Calibration | None = None,
    min_snr: float | None = None,
    keep_float: Sequence[str] = (),
    metric: Metric | None = None,
) -> Result:
    """Lay a model out for its runtime: a ModelProto, an onnx_ir.Model or a path. The argument is never changed.

    `target` is `onnx` by default. With `measure`, that runtime picks the best of several results within about `effort`
    seconds. With `quantise`, the verified result is quantised on the samples of `calibration`. Where a
    target's compiler is installed, the result is checked on its chip, and repaired if `input_data` shows a fault.

    Quantising raises layers to more bits until the outputs have `min_snr` dB, or that much of `metric(want, got)`.
    The modules that `keep_float` names are left out.

    Raises MismatchError if the result computes something else, AccuracyError if not even float reaches `min_snr`,
    and another LayoutoptError for bad input.
    """
    start, clock = time.perf_counter(), Effort(effort)
    is_checked = verify and target is not None and Target.load(target).check_with
    if measure is None and effort is not None and not is_checked:
        raise UsageError("--effort bounds the time for measuring; pass --measure RUNTIME too, or drop it")
    runtime = None if measure is None else find_runtime(measure)
    source = load(model, other_inputs(target, calibration, input_data, runtime=measure))
    interface = describe(source.proto, input_layouts, output_layouts, input_shapes, input_data, fix_shapes)
    with quantiser_for(source, interface, Wishes(quantise, calibration, min_snr, keep_float, metric)) as quantiser:
        spare = replace(interface, input_data=next(quantiser.samples.for_judging()).feeds) if quantiser else None
        check = partial(_check, Settings(interface, deep=deep) if verify else None, spare)
        names = [target] if target is not None or not runtime else runtime.targets
        choices = [_options(interface, name, strategy, inline) for name in names]
        plain = choices[0]
        if quantiser:
            choices = [replace(options, target=quantiser.suit(options.target)) for options in choices]
        if runtime:
            unchanged, targets = _options(interface, UNCHANGED, strategy, inline), [each.target for each in choices]
            with blaming_invalid(source):
                decision = hold_contest(source, unchanged, targets, runtime, clock, check, quantiser)
            result, verification = Result(source, decision.options, decision.outcome), decision.verification
            result.report = replace(result.report, measurement=decision.contest)
        else:
            result = _solve(source, choices[0])
            verification = check(result._draft)
        if verification and result.target.check_with and not quantiser:
            result, first = check_on_chip(result, effort), result
            verification = verification if result is first else check(result._draft)
        _require_agreement(verification)
        if quantiser:
            rival = plain if verify and not result.report.flags_to_fix else None
            if (chosen := quantise_result(result, quantiser, rival, effort)) is not result:
                result, verification = chosen, check(chosen._draft)
                _require_agreement(verification)
    verified = bool(verification and verification.verified)
    result.report = replace(
        result.report, verified=verified, verification=verification, seconds=time.perf_counter() - start
    )
    return result


def explain(
    model: ModelLike,
    *,
    target: TargetLike | None = None,
    strategy: Strategy = "optimal",
    inline: bool = False,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    fix_shapes: bool = False,
    html: str | os.PathLike[str] | None = None,
) -> Report:
    """Say why each Transpose would remain after `optimize`, and what would help. `html` also gets it as a page."""
    start = time.perf_counter()
    source = load(model, other_inputs(target, input_data))
    interface = describe(source.proto, input_layouts, output_layouts, input_shapes, input_data, fix_shapes)
    result = _solve(source, _options(interface, target, strategy, inline), with_hints=True)
    result.report = replace(result.report, seconds=time.perf_counter() - start)
    if html is not None:
        result.save_report(html)
    return result.report


def verify(
    a: ModelLike,
    b: ModelLike,
    *,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    trials: int = 2,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    deep: bool = False,
    on: str | None = None,
    effort: float | None = None,
) -> Verification:
    """Run two models on the same inputs. The result is true if they agree.

    Layouts say how `b` differs from `a`. Shapes and data are given as `a` takes them. With `on`, both also run
    in that chip's emulator, and a search for the node at fault may take about `effort` seconds.
    """
    runtime, clock, first = None if on is None else find_runtime(on), Effort(effort), load(a)
    interface = describe(first.proto, input_layouts, output_layouts, input_shapes, input_data)
    settings = Settings(interface, trials=trials, seed=seed, rtol=rtol, atol=atol, deep=deep)
    second = load(b)
    for source in (first, second):
        with _collector_paused(), blaming_invalid(source):
            pipeline.read_graph(source, Options(Target()))  # a broken graph is bad input, not a difference
    if runtime:
        check_is_emulated(runtime, second)
    found = compare_on_each_sample(first, second, settings)
    return verify_on_chip(found, first, second, interface, runtime, clock) if runtime else found


def measure(
    *models: ModelLike | list[ModelLike] | tuple[ModelLike, ...],
    on: str,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: SampleSet | None = None,
    effort: float | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Measurement:
    """Say what each model costs in a runtime, and whether it runs right there. Models may also come in a list.

    `html` also gets it as a page. Raises CannotMeasureError if none gets a cost.
    """
    clock, runtime, subjects = Effort(effort), find_runtime(on), list[Subject]()
    input_data = list(input_data) if isinstance(input_data, Iterator) else input_data  # each model reads it
    for model in [model for given in models for model in (given if isinstance(given, list | tuple) else [given])]:
        name = os.fspath(model) if isinstance(model, str | os.PathLike) else f"model {len(subjects) + 1}"
        source = load(model, other_inputs(None, input_data, runtime=on), may_be_compiled=True)
        subjects.append(Subject(name, source, describe(source.proto, None, None, input_shapes, input_data)))
    if not subjects:
        raise UsageError("there is no model to measure; pass one or more")
    if html is None:
        return survey(subjects, runtime, clock, inspect_values)
    from layoutopt.report.page import render_measurement  # few runs need it

    for subject in subjects:
        files.check_companions([Path(html)], subject.source)
    measurement = survey(subjects, runtime, clock, inspect_values)
    files.write_atomically(Path(html), render_measurement(measurement).encode())
    return measurement


def _options(interface: Interface, target: TargetLike | None, strategy: Strategy, inline: bool) -> Options:
    if strategy not in get_args(Strategy):
        raise UsageError(f"unknown strategy {strategy!r}; choose {' or '.join(get_args(Strategy))}")
    loaded = Target.load("onnx" if target is None else target)
    if interface.fix_shapes:
        loaded = loaded.folding_constants()  # for the arithmetic on sizes
    return Options(Target.load(loaded, inline=True) if inline else loaded, strategy, interface)


def _solve(source: Source, options: Options, *, with_hints: bool = False) -> Result:
    with blaming_invalid(source):
        with _collector_paused():
            outcome = pipeline.run(source, options)
            result = Result(source, options, outcome)
        if with_hints:
            result.report = replace(result.report, hints=tuple(find_hints(source, options, outcome)))
    return result


def _require_agreement(verification: Verification | None) -> None:
    if verification is not None and not verification.agree:
        raise MismatchError(f"{verification.summary()}; nothing was written, and this is a bug worth reporting")


def _check(settings: Settings | None, spare: Interface | None, draft: Draft) -> Verification | None:
    """`spare` has real inputs, for a model that does not run on random ones."""
    if settings is None:
        return None
    with draft.as_source() as optimised:
        with suppress(*[CannotVerifyError] * bool(spare)):
            return compare(draft.source, optimised, settings)
        return compare(draft.source, optimised, replace(settings, interface=spare or settings.interface))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A graph is many small objects that all stay alive, so the cycle collector would only scan them over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
