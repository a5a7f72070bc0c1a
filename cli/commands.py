"""The commands and their flags."""

import json
import os
import time
from pathlib import Path
from typing import Any

import click

from . import summaries
from .options import (
    choice_options,
    deep_option,
    effort_option,
    interface_options,
    output_options,
    page_option,
    sample_options,
)
from .quantising import quantising_options
from .terminal import echo, progress, say, table

DIFFERENT = 1
TARGETS = """\b
Which target? The wrong one can add Transposes.
  onnx   onnxruntime on a CPU (the default)
  nchw   channels-first back ends that run the graph as given
  nhwc   channels-last hardware that maps our functions to its kernels
  qnn    Qualcomm's QNN through onnxruntime
"""
RUNTIMES = """\b
Runtimes to measure in:
  onnxruntime[:PROVIDER]             time
  openvino, mnn, opencv, tract       time; each needs the extra of its name
  qnn:v73, qnn:v81                   cycles that Qualcomm's compiler estimates for SA8255, SA8797
  qnn:sm8550, sm8650, sm8750, sm8850, x-elite, x-plus, x2-elite, soc=NUMBER
                                     what that chip takes, with the cycles of the nearest above
  "command:PROGRAM ARG... {model}"   the number on its last line; lower is better
"""
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(context_settings=_SETTINGS, epilog=TARGETS)
@click.version_option(package_name="layoutopt", message="layoutopt %(version)s")
def layoutopt_command() -> None:
    """Take the Transposes out of ONNX models.

    \b
    Examples:
      layoutopt optimize model.onnx out.onnx
      layoutopt optimize model.onnx out.onnx --measure onnxruntime
      layoutopt explain model.onnx --target nchw
      layoutopt verify model.onnx out.onnx
    """


@layoutopt_command.command(epilog=f"{TARGETS}\n{RUNTIMES}")
@click.argument("model")
@click.argument("output")
@choice_options
@click.option("--measure", metavar="RUNTIME", help="Try several results in this runtime, and keep the fastest.")
@effort_option
@click.option("--save-profile", "profile", metavar="FILE.toml", help="Also write the target that gives this result.")
@quantising_options
@interface_options
@click.option("--no-verify", is_flag=True, help="Do not compare the two models in onnxruntime.")
@deep_option
@click.option("--external-data", is_flag=True, help="Write the weights to OUTPUT.data.")
@click.option("--force", is_flag=True, help="Allow writing over the input or its data.")
@output_options
def optimize(
    model: str,
    output: str,
    page: str | None,
    profile: str | None,
    no_verify: bool,
    external_data: bool,
    force: bool,
    as_json: bool,
    quiet: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Optimise MODEL, verify the result, and write it to OUTPUT.

    \b
    Examples:
      layoutopt optimize model.onnx out.onnx
      layoutopt optimize model.onnx out.onnx --target qnn
      layoutopt optimize model.onnx out.onnx --target qnn --quantise w8a16 --calibration samples.npz
      layoutopt optimize model.onnx out.onnx --measure openvino --save-profile best.toml
      layoutopt optimize model.onnx out.onnx --input-layout nchw:nhwc
      layoutopt optimize model.onnx out.onnx --input-shape image:1,3,224,224
    """
    start = time.perf_counter()
    _check_destinations(model, output, [page, profile], force=force)
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        result = layoutopt.optimize(model, verify=not no_verify, **options)
        result.save(output, external_data=external_data, force=force, report=page, profile=profile)
    if as_json:
        _print_json(result.report.to_dict())
    elif not quiet:
        summaries.show_result(result.report, model, output, time.perf_counter() - start)


@layoutopt_command.command(epilog=TARGETS)
@click.argument("model")
@choice_options
@interface_options
@output_options
def explain(model: str, page: str | None, as_json: bool, quiet: bool, verbose: bool, **options: Any) -> None:
    """Say why each Transpose would remain in MODEL, and what would help. Writes no model.

    \b
    Examples:
      layoutopt explain model.onnx
      layoutopt explain model.onnx --target nhwc --report report.html
    """
    _check_destinations(model, None, [page], force=False)
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        report = layoutopt.explain(model, html=page, **options)
    if as_json:
        _print_json(report.to_dict())
    elif not quiet:
        summaries.show_explanation(report)


@layoutopt_command.command()
@click.argument("a")
@click.argument("b")
@interface_options
@click.option("--trials", type=int, default=2, help="How many sets of inputs to try (default 2).")
@click.option("--seed", type=int, default=0, help="Seeds the inputs (default 0).")
@click.option("--rtol", type=float, help="Relative tolerance; by default it follows the type.")
@click.option("--atol", type=float, help="Absolute tolerance; by default it follows the output's scale.")
@deep_option
@output_options
def verify(a: str, b: str, as_json: bool, quiet: bool, verbose: bool, **options: Any) -> int:
    """Run any two models on the same inputs. Exits 0 if they agree, and 1 if they differ.

    \b
    Examples:
      layoutopt verify model.onnx out.onnx --deep
      layoutopt verify model.onnx camera.onnx --input-layout nchw:nhwc
    """
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        verification = layoutopt.verify(a, b, **options)
    if as_json:
        _print_json(verification.to_dict())
    elif not quiet:
        summaries.show_verification(verification)
    elif not verification.agree:
        say(f"layoutopt: {verification.summary()}", err=True)
    return 0 if verification.agree else DIFFERENT


@layoutopt_command.command(epilog=RUNTIMES)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--on", metavar="RUNTIME", required=True, help="The runtime to measure in.")
@effort_option
@sample_options
@page_option
@output_options
def measure(
    models: tuple[str, ...], page: str | None, as_json: bool, quiet: bool, verbose: bool, **options: Any
) -> None:
    """Say what each MODEL costs in a runtime, in which nodes, and what stays on the CPU.

    \b
    Examples:
      layoutopt measure model.onnx --on qnn:sm8650 --report page.html
      layoutopt measure model.onnx out.onnx --on openvino
      layoutopt measure model.onnx out.onnx --on "command:./on-board.sh {model}"
    """
    import layoutopt

    def show(measurement: layoutopt.Measurement) -> None:
        if as_json:
            _print_json(measurement.to_dict())
        elif not quiet:
            summaries.show_measurement(measurement)

    _check_destinations(models[0], None, [page], force=False)
    try:
        with progress(quiet=quiet, verbose=verbose):
            measurement = layoutopt.measure(*models, html=page, **options)
    except layoutopt.CannotMeasureError as error:
        if any(row.refused or row.fails_at for row in error.measurement.tried):
            show(error.measurement)
        raise
    show(measurement)


@layoutopt_command.command()
@click.argument("operator", required=False)
def rules(operator: str | None) -> None:
    """Print how layouts pass through OPERATOR, or through each operator that has a rule.

    \b
    Examples:
      layoutopt rules
      layoutopt rules ReduceMean
    """
    import layoutopt

    table([("operator", "family", "axes", "what follows the axes"), *layoutopt.list_rules(operator)], "<<<<")


def _check_destinations(model: str, output: str | None, companions: list[str | None], *, force: bool) -> None:
    """Saving checks all this too, but only after the work is done."""
    for path in (Path(name) for name in (output, *companions) if name is not None):
        if not path.parent.is_dir():
            raise click.UsageError(f"the folder {path.parent} does not exist; create it first")
        if path.is_dir():
            raise click.UsageError(f"{path} is a folder; name a file inside it")
    others = [model, output, f"{output}.data"] if output else [model]
    for name in filter(None, companions):
        if os.path.realpath(name) in map(os.path.realpath, others):
            raise click.UsageError(f"{name} would be the same file as a model or another result; give it its own name")
        others.append(name)
    if output and not force and Path(output).exists() and Path(model).exists() and Path(output).samefile(model):
        raise click.UsageError(f"{output} is the input; name another file, or pass --force")


def _print_json(content: dict[str, Any]) -> None:
    echo(json.dumps(content, indent=2))
