"""Quantises a result with its chip as the judge, and falls back on a repair or on float where that is better."""

from dataclasses import replace

from layoutopt import pipeline
from layoutopt.checking.check import check_on_chip
from layoutopt.errors import AccuracyError
from layoutopt.files import Source
from layoutopt.interface import describe
from layoutopt.pipeline import Options
from layoutopt.quantising.quantiser import Quantiser
from layoutopt.result import Result, draft_of
from layoutopt.targets.target import Target


def quantise_result(result: Result, quantiser: Quantiser, plain: Options | None, effort: float | None) -> None:
    """With `plain`, which give the float result to compare with, the chip judges."""
    source = result._draft.source
    rival = (lambda: draft_of(source, plain, pipeline.run(source, plain))) if plain else None
    try:
        result._quantise(*quantiser.conclude(result._graph, rival))
    except AccuracyError:
        if not (plain and result.target.check_with):
            raise
        # The chip's floats may be at fault, which a repair mends.
        options = _with_held_out_samples(result._options, quantiser)
        mended = check_on_chip(Result(source, options, result._outcome), effort)
        if not (chip := mended.report.chip) or not chip.repair:
            raise
        graph = pipeline.read_graph(Source(mended.model), Options(Target()))
        result._quantise(*quantiser.conclude(graph, rival))
        result.report = replace(result.report, notes=(*result.report.notes, f"repaired: {chip.repair}"))


def faster_in_float(result: Result, quantiser: Quantiser, plain: Options, effort: float | None) -> Result | None:
    """The float result, where raising layers has made the quantised one slower, and float reaches the goal too."""
    found = result.report.quantisation
    if not (found and found.raised and found.cycles and found.is_no_faster) or found.score is not None:
        return None
    source, options = quantiser.source, _with_held_out_samples(plain, quantiser)
    faster = check_on_chip(Result(source, options, pipeline.run(source, options)), effort)
    new = faster.report.chip and faster.report.chip.after
    if not (new and new.cost and new.snr and new.cost < found.cycles and new.snr >= found.min_snr) or new.on_cpu:
        return None
    faster.report = replace(faster.report, quantisation=found.left_in_float(new.snr, new.cost))
    return faster


def _with_held_out_samples(options: Options, quantiser: Quantiser) -> Options:
    feeds = [each.feeds for each in quantiser.samples.for_judging()]
    samples = describe(quantiser.source.proto, input_data=feeds)
    interface = replace(options.interface, input_data=samples.input_data, all_data=samples.all_data)
    return replace(options, interface=interface)
