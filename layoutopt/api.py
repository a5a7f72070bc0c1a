"""optimize, explain and verify."""

import gc
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import onnx

from layoutopt import files, pipeline
from layoutopt.algebra import orders
from layoutopt.algebra.sizes import fixed, sample
from layoutopt.choice.plan import Strategy
from layoutopt.domains.ops.definitions import add_definitions
from layoutopt.errors import MismatchError, UsageError
from layoutopt.files import ModelLike, Source
from layoutopt.graph.model import Array, Value
from layoutopt.graph.writing import write
from layoutopt.hints import find_hints
from layoutopt.interface import Layouts, describe
from layoutopt.passes.validity import blaming_invalid
from layoutopt.pipeline import Options, Outcome
from layoutopt.report.report import Report
from layoutopt.targets.target import Target, TargetLike
from layoutopt.verification import Settings, Verification, compare

log = logging.getLogger(__name__)
HINT_BUDGET = 2000
"""`optimize` solves again, to find a hint, for about this many nodes in all. `explain` tries everything."""


class Result:
    """An optimised model. Its weights stay where they were until it is saved or `model` is read."""

    def __init__(self, source: Source, options: Options, outcome: Outcome, report: Report) -> None:
        self.report = report
        self._source, self._options, self._graph = source, options, outcome.graph

    @cached_property
    def _draft(self) -> files.Draft:
        with _collector_paused():
            return write(self._graph)

    @cached_property
    def model(self) -> onnx.ModelProto:
        """A model of your own, with all weights in memory. Changing it does not change what `save` writes."""
        return self._draft.to_model()

    def save(self, path: str | os.PathLike[str], *, external_data: bool = False, force: bool = False) -> None:
        """Write the model. Whatever happens, an earlier file at `path` stays whole or is replaced whole.

        Weights go to `<path>.data` with `external_data`, if the input had external data, or above 2 GB. Writing over
        the input takes `force`.
        """
        self._draft.save(path, external_data=external_data, force=force)

    def save_report(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one HTML page that needs nothing else."""
        from layoutopt.report.page import render_page  # only this needs the drawing library

        files.check_destination(Path(path), self._source, force=False)
        title = self._source.path.name if self._source.path else self._source.proto.graph.name
        original = pipeline.read_graph(self._source, self._options)
        files.write_atomically(Path(path), render_page(title, original, self._graph, self.report).encode())


def optimize(
    model: ModelLike,
    *,
    target: TargetLike = "onnx",
    strategy: Strategy = "optimal",
    inline: bool = False,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: Mapping[str, Array] | None = None,
    verify: bool = True,
    deep: bool = False,
) -> Result:
    """Take the Transposes out of a model, given as a ModelProto or a path. The argument is never changed.

    Raises MismatchError if the result computes something else, and another LayoutoptError for bad input.
    """
    start = time.perf_counter()
    source, settings = _open(model, input_layouts, output_layouts, input_shapes, input_data, deep=deep)
    result = _solve(source, _options(settings, target, strategy, inline), hint_budget=HINT_BUDGET)
    verification = None
    if verify:
        with result._draft.as_source() as optimised:
            verification = compare(source, optimised, settings)
        if not verification.agree:
            raise MismatchError(f"{verification.summary()}; nothing was written, and this is a bug worth reporting")
    verified = bool(verification and verification.verified)
    result.report = replace(
        result.report, verified=verified, verification=verification, seconds=time.perf_counter() - start
    )
    return result


def explain(
    model: ModelLike,
    *,
    target: TargetLike = "onnx",
    strategy: Strategy = "optimal",
    inline: bool = False,
    input_layouts: Layouts | None = None,
    output_layouts: Layouts | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_data: Mapping[str, Array] | None = None,
    html: str | os.PathLike[str] | None = None,
) -> Report:
    """Say why each Transpose would remain after `optimize`, and what would help. `html` also gets it as a page."""
    start = time.perf_counter()
    source, settings = _open(model, input_layouts, output_layouts, input_shapes, input_data)
    result = _solve(source, _options(settings, target, strategy, inline), hint_budget=None)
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
    input_data: Mapping[str, Array] | None = None,
    trials: int = 2,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
    deep: bool = False,
) -> Verification:
    """Run two models on the same inputs. The result is true if they agree.

    Layouts say how `b` differs from `a`. Shapes and data are given as `a` takes them.
    """
    checks = {"trials": trials, "seed": seed, "rtol": rtol, "atol": atol, "deep": deep}
    first, settings = _open(a, input_layouts, output_layouts, input_shapes, input_data, **checks)
    second = _load(b)
    for source in (first, second):
        with _collector_paused(), blaming_invalid(source):
            pipeline.read_graph(source, Options(Target()))  # a broken graph is bad input, not a difference
    return compare(first, second, settings)


def _load(model: ModelLike) -> Source:
    log.info("loading the model")
    source = files.load(model)
    add_definitions(source.proto)
    return source


def _open(
    model: ModelLike,
    input_layouts: Layouts | None,
    output_layouts: Layouts | None,
    input_shapes: Mapping[str, Sequence[int]] | None,
    input_data: Mapping[str, Array] | None,
    **checks: Any,
) -> tuple[Source, Settings]:
    source = _load(model)
    return source, Settings(describe(source.proto, input_layouts, output_layouts, input_shapes, input_data), **checks)


def _options(settings: Settings, target: TargetLike, strategy: Strategy, inline: bool) -> Options:
    if strategy not in get_args(Strategy):
        raise UsageError(f"unknown strategy {strategy!r}; choose {' or '.join(get_args(Strategy))}")
    return Options(Target.load(target, inline=True) if inline else Target.load(target), strategy, settings.interface)


def _solve(source: Source, options: Options, hint_budget: int | None) -> Result:
    with blaming_invalid(source):
        with _collector_paused():
            outcome = pipeline.run(source, options)
        attempts = None if hint_budget is None else _attempts_within(hint_budget, outcome.before.nodes)
        hints = find_hints(source, options, outcome, attempts)
    inputs = [value for value, _ in outcome.graph.main.inputs if not value.weight]
    report = Report(
        target=options.target.name,
        runtime=options.target.runtime,
        strategy=options.strategy,
        optimal=outcome.optimal,
        verified=False,
        before=outcome.before,
        after=outcome.after,
        inputs=_vectors(inputs, options.interface.input_vectors),
        outputs=_vectors([value for value, _ in outcome.graph.main.outputs], options.interface.output_vectors),
        sample_shapes={v.name: tuple(map(sample, v.shape)) for v in inputs if v.shape and not fixed(v.shape)},
        remaining=tuple(outcome.remaining),
        hints=tuple(hints),
        notes=tuple(outcome.notes),
        verification=None,
        seconds=0,
    )
    return Result(source, options, outcome, report)


def _attempts_within(budget: int, nodes: int) -> int:
    """One attempt is worth a few budgets."""
    return max(budget // max(1, nodes), int(nodes <= 4 * budget))


def _vectors(
    values: list[Value], changed: Mapping[str, orders.PermuteVector]
) -> dict[str, orders.PermuteVector | None]:
    return {v.name: changed.get(v.name, None if v.shape is None else orders.identity(len(v.shape))) for v in values}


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
