"""`compile`: has a chip's compiler write the files that an app loads, and checks their values."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from layoutopt import files
from layoutopt.chips.compilers import find_compiler
from layoutopt.errors import AccuracyError, CannotVerifyError, ModelError, OutputError, UsageError
from layoutopt.files import Draft, ModelLike, Source
from layoutopt.files.compiled import is_compiled
from layoutopt.files.folders import check_folder, publish
from layoutopt.files.protos import all_nodes
from layoutopt.inputs import load, other_inputs
from layoutopt.interface import Interface, describe
from layoutopt.interface.fixing import flags_to_fix
from layoutopt.interface.quoting import quoted
from layoutopt.interface.sample_sets import SampleSet, one_or_many
from layoutopt.report.compilation import Compilation, CompiledModel
from layoutopt.runtimes import noise
from layoutopt.runtimes.building import Build, Built, Compiler, Job
from layoutopt.runtimes.computing import PATIENCE_SECONDS
from layoutopt.runtimes.protocol import RunFailure, Runtime
from layoutopt.runtimes.worker import Worker
from layoutopt.verification import SampleRun, sample_run
from layoutopt.verification.running.preparation import is_random

log = logging.getLogger(__name__)
_LEAST_DB, _DOUBTFUL_DB = 10.0, 20.0
_MOST_SAMPLES = 3
"""An emulator may take a minute for each."""


class _Model(NamedTuple):
    name: str
    source: Source


def compile(
    models: ModelLike | Sequence[ModelLike],
    output: str | os.PathLike[str],
    *,
    on: str,
    input_data: SampleSet | None = None,
    calibration: SampleSet | None = None,
    verify: bool = True,
    min_snr: float | None = None,
    force: bool = False,
) -> Compilation:
    """Compile a model for the chip `on`, and write it to `output`.

    With `calibration`, a vendor's own quantiser runs on those samples. For a list of models `output` is a folder,
    in which they keep their names and share their weights.

    Raises AccuracyError, and writes nothing, if an output has less than `min_snr` dB in the chip's arithmetic.
    """
    runtime, compiler = find_compiler(on)
    least = _LEAST_DB if min_snr is None else min_snr
    if not isinstance(least, Real) or math.isnan(least):
        raise UsageError(f"--min-snr is {min_snr!r}; give a number of dB")
    given: Sequence[Any] = models if isinstance(models, list | tuple) else [models]
    loaded = [
        _load(model, number, runtime, other_inputs(None, input_data, calibration))
        for number, model in enumerate(given, 1)
    ]
    sources, notes = [model.source for model in loaded], list[str]()
    folder, names = _destination(loaded, output, compiler.SUFFIX, force)
    if calibration is not None and not compiler.QUANTISES:
        raise UsageError(f"{runtime.name} takes a model that is quantised already; pass --calibration to `optimize`")
    tuning = _samples_for(sources, calibration, None) if calibration is not None else [[] for _ in sources]
    data = _samples_for(sources, input_data, _MOST_SAMPLES)
    if input_data is None and calibration is not None:
        data = [own[-_MOST_SAMPLES:] for own in tuning]
        notes.append("the values were checked on samples that also calibrated; pass others with --input-data")
    samples = [_answers(model, own, notes) if verify else [] for model, own in zip(loaded, data, strict=True)]
    with files.scratch_folder() as scratch:
        (results := scratch / "results").mkdir()
        jobs = [
            Job(
                _staged(source, scratch / f"{k}.onnx"),
                results / name,
                [run.feeds for run in runs],
                [each.turned_data(source.proto) for each in own],
            )
            for k, (source, name, runs, own) in enumerate(zip(sources, names, samples, tuning, strict=True))
        ]
        build = _build(runtime, compiler, jobs, scratch, loaded)
        compiled = [
            _judge(model, folder / name, built, runs, runtime, least, notes)
            for model, name, built, runs in zip(loaded, names, build.models, samples, strict=True)
        ]
        others = sorted({file.name for file in results.iterdir()}.difference(names))
        sizes = {str(folder / name): (results / name).stat().st_size for name in (*names, *others)}
        publish(results, [*others, *names], folder, sources, force=force)
    loading = compiler.loading([model.path for model in compiled])
    return Compilation(
        runtime.name, build.chip, build.needs, tuple(compiled), sizes, build.shares_weights, loading, tuple(notes)
    )


def _load(model: ModelLike, number: int, runtime: Runtime, others: frozenset[Path]) -> _Model:
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else f"model{number}"
    source = load(model, others)
    if runtime.needs_fixed_sizes and (flags := flags_to_fix(source.proto, {})):
        raise UsageError(
            f"{name} has free sizes, and this NPU takes fixed ones only; fix them at those that you use, as in: "
            f"layoutopt optimize {quoted(name)} fixed.onnx --target {runtime.targets[0]} {flags}"
        )
    return _Model(name, source)


def _destination(
    models: Sequence[_Model], output: str | os.PathLike[str], suffix: str, force: bool
) -> tuple[Path, list[str]]:
    """The folder, and each result's name in it."""
    if not models:
        raise UsageError("there is no model to compile; pass one or more")
    path, sources = Path(output), [model.source for model in models]
    if models[1:] or os.path.isdir(path) or os.fspath(output).endswith(("/", os.sep)):  # noqa: PTH112  # never raises
        if models[1:] and path.suffix.lower() in (suffix, ".onnx"):
            raise UsageError(f"several models go into a folder, and {path} looks like a file; name a folder last")
        folder, names = path, [Path(model.name).stem + suffix for model in models]
        if len({name.lower() for name in names}) < len(names):
            raise UsageError(f"two of the models would have the same name in {folder}; rename one")
    else:
        folder, names = path.parent, [path.name]
        files.check_destination(path, sources[0], force=force)
    check_folder(folder, names, sources, force=force)
    for name in names:
        if not force and _is_a_plain_model(folder / name):  # as when the output is forgotten behind two inputs
            raise OutputError(
                f"{str(folder / name)!r} is a model that is not compiled; name another file, or pass --force"
            )
    return folder, names


def _is_a_plain_model(path: Path) -> bool:
    try:
        return not is_compiled(files.load(path))
    except ModelError:
        return False


def _samples_for(sources: Sequence[Source], data: SampleSet | None, most: int | None) -> list[list[Interface]]:
    """Each model takes the first few samples that fit it. One that fits none is an error."""
    shares: list[list[Interface]] = [[] for _ in sources]
    for title, sample in () if data is None else one_or_many(sources[0].proto, data)():
        errors = []
        for source, share in zip(sources, shares, strict=True):
            try:
                share.append(describe(source.proto, input_data=sample))
            except UsageError as error:
                errors.append(f"{title}: {error}" if title else str(error))
            share[:] = share[:most]
        if len(errors) == len(sources):
            raise UsageError(errors[0])
    return [share or [Interface()] for share in shares]


def _answers(model: _Model, samples: Sequence[Interface], notes: list[str]) -> list[SampleRun]:
    if any(map(is_random, all_nodes(model.source.proto))):
        notes.append(f"{model.name} draws random numbers, so its values were not compared")
        return []
    log.info("running %s in onnxruntime", model.name)
    try:
        return [sample_run(model.source, sample) for sample in samples]
    except CannotVerifyError as error:
        notes.append(f"{model.name} has no values to compare with: {error}")
        return []


def _staged(source: Source, path: Path) -> Path:
    Draft.of(source).save_for_now(path)
    return path


def _build(runtime: Runtime, compiler: Compiler, jobs: list[Job], scratch: Path, models: Sequence[_Model]) -> Build:
    log.info("compiling for %s", runtime.name)
    worker = Worker(runtime, scratch, 2 * PATIENCE_SECONDS * len(jobs))
    try:
        with closing(worker.child):
            return worker.call("does not compile", compiler.build, runtime.name.partition(":")[2], jobs)
    except RunFailure as failure:
        names = [model.name for model in models]
        command = " ".join(map(quoted, ["layoutopt", "measure", *names, "--on", runtime.name]))
        raise ModelError(f"{' or '.join(names)} {failure}; this finds the node: {command}") from None


def _judge(
    model: _Model, path: Path, built: Built, runs: list[SampleRun], runtime: Runtime, least: float, notes: list[str]
) -> CompiledModel:
    compiled = CompiledModel(model.name, str(path), built.offload.on_cpu, built.offload.partitions, None)
    if not compiled.partitions:
        command = f"layoutopt measure {quoted(model.name)} --on {quoted(runtime.name)}"
        raise ModelError(f"the NPU takes no node of {model.name}, so nothing was written; this says why: {command}")
    if not runs:
        return compiled
    if not built.outputs:
        notes.append(f"this machine cannot compute the chip's values for {model.name}")
        return compiled
    snr, weakest = min(
        (noise.snr([want], [got]), port.name)
        for run, outputs in zip(runs, built.outputs, strict=True)
        for want, got, port in zip(run.outputs, outputs, model.source.proto.graph.output, strict=True)
    )
    finding = f"output `{weakest}` of {model.name} has {snr:.1f} dB of signal to noise on the chip"
    if snr < least:
        raise AccuracyError(
            f"{finding}, below the {least:g} dB of --min-snr, so nothing was written; optimise it with "
            f"--target {runtime.targets[0]}, check on real inputs with --input-data, or lower --min-snr"
        )
    if snr < _DOUBTFUL_DB:
        notes.append(f"{finding}, which is under one digit; try it on your task before you ship it")
    return replace(compiled, snr=snr)
