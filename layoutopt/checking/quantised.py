"""Quantises a result with its chip as the judge, and falls back on a repair or on float where that is better."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from layoutopt import pipeline
from layoutopt.checking.check import check_on_chip
from layoutopt.errors import AccuracyError
from layoutopt.files import Draft, Source
from layoutopt.interface import describe
from layoutopt.pipeline import Options
from layoutopt.quantising.quantiser import Quantiser
from layoutopt.result import Result, draft_of
from layoutopt.targets.target import Target


def quantise_result(result: Result, quantiser: Quantiser, plain: Options | None, effort: float | None) -> Result:
    """That result or, if it is no faster, the float one. With `plain`, which give the float one, the chip judges."""
    if not plain:
        result._quantise(*quantiser.conclude(result._graph, None))
        return result
    source = result._draft.source
    in_float = cache(partial(pipeline.run, source, plain))
    _quantise_or_repair(result, quantiser, lambda: draft_of(source, plain, in_float()), effort)
    found = result.report.quantisation
    if not (found and found.raised and found.cycles and found.is_no_faster) or found.score is not None:
        return result
    faster = check_on_chip(Result(source, _with_held_out_samples(plain, quantiser), in_float()), effort)
    new = faster.report.chip and faster.report.chip.after
    if not (new and new.cost and new.snr and new.cost < found.cycles and new.snr >= found.min_snr) or new.on_cpu:
        return result
    faster.report = replace(faster.report, quantisation=found.left_in_float(new.snr, new.cost))
    return faster


def _quantise_or_repair(result: Result, quantiser: Quantiser, rival: Callable[[], Draft], effort: float | None) -> None:
    try:
        result._quantise(*quantiser.conclude(result._graph, rival))
    except AccuracyError:
        if not result.target.check_with:
            raise
        # The chip's floats may be at fault, which a repair mends.
        options = _with_held_out_samples(result._options, quantiser)
        mended = check_on_chip(Result(result._draft.source, options, result._outcome), effort)
        if not (chip := mended.report.chip) or not chip.repair:
            raise
        graph = pipeline.read_graph(Source(mended.model), Options(Target()))
        result._quantise(*quantiser.conclude(graph, rival))
        result.report = replace(result.report, notes=(*result.report.notes, f"repaired: {chip.repair}"))


def _with_held_out_samples(options: Options, quantiser: Quantiser) -> Options:
    feeds = [each.feeds for each in quantiser.samples.for_judging()]
    samples = describe(quantiser.source.proto, input_data=feeds)
    interface = replace(options.interface, input_data=samples.input_data, all_data=samples.all_data)
    return replace(options, interface=interface)
