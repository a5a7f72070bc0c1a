"""The commands and their flags."""

import json
import time
from typing import Any

import click

from . import chips, summaries
from .brief import Run, show_brief
from .compiling import compile_command
from .destinations import check_destinations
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
from .splitting import split_command
from .terminal import echo, progress, say, table

DIFFERENT = 1
TARGETS = "\b\nWhich target? The wrong one can add Transposes.\n" + "".join(
    f"  {name:6} {runtime}\n" for name, runtime in chips.TARGETS.items()
)
_OF_CHIPS = "\n  ".join(chips.RUNTIMES)
RUNTIMES = f"""\b
Runtimes to measure in:
  onnxruntime[:PROVIDER]             time
  openvino, mnn, opencv, tract       time; each needs the extra of its name
  openvino:NPU, openvino:GPU         time on that device of Intel's
  {_OF_CHIPS}
  "command:PROGRAM ARG... {{model}}"   the number on its last line; lower is better
"""
_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


@click.group(context_settings=_SETTINGS, epilog=TARGETS)
@click.version_option(package_name="layoutopt", message="layoutopt %(version)s")
def layoutopt_command() -> None:
    """Make an ONNX model faster on its NPU or runtime, and check that it is still right.

    \b
    Examples:
      layoutopt optimize model.onnx out.onnx
      layoutopt optimize model.onnx out.onnx --target {target}
      layoutopt compile out.onnx app.onnx --on {runtime}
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
@click.option("--no-verify", is_flag=True, help="Do not compare the two models, on the CPU or on the chip.")
@deep_option
@click.option("--external-data", is_flag=True, help="Write the weights to OUTPUT.data.")
@click.option("--force", is_flag=True, help="Allow writing over a file that this run reads.")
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
      layoutopt optimize model.onnx out.onnx --target {target}
      layoutopt optimize model.onnx out.onnx --target {target} --quantise w8a16 --calibration samples.npz
      layoutopt optimize model.onnx out.onnx --measure openvino --save-profile best.toml
      layoutopt optimize model.onnx out.onnx --input-layout nchw:nhwc
      layoutopt optimize model.onnx out.onnx --input-shape image:1,3,224,224
    """
    start = time.perf_counter()
    check_destinations((model,), output, [page, profile])
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        result = layoutopt.optimize(model, verify=not no_verify, **options)
        result.save(output, external_data=external_data, force=force, report=page, profile=profile)
    if as_json:
        _print_json(result.report.to_dict())
    elif not quiet:
        if verbose:
            summaries.show_details(result.report)
        seconds = time.perf_counter() - start
        show_brief(result.report, Run(model, output, options["target"], seconds, verbose, page, profile))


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
    check_destinations((model,), None, [page])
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
@click.option("--on", metavar="CHIP", help="Also run both in this chip's emulator.")
@effort_option
@deep_option
@output_options
def verify(a: str, b: str, as_json: bool, quiet: bool, verbose: bool, **options: Any) -> int:
    """Run any two models on the same inputs. Exits 0 if they agree, and 1 if they differ.

    \b
    Examples:
      layoutopt verify model.onnx out.onnx --deep
      layoutopt verify model.onnx out.onnx --on {runtime} --input-data samples.npz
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
      layoutopt measure model.onnx --on {runtime} --report page.html
      layoutopt measure model.onnx out.onnx --on openvino
      layoutopt measure model.onnx out.onnx --on "command:./on-board.sh {model}"
    """
    import layoutopt

    def show(measurement: layoutopt.Measurement) -> None:
        if as_json:
            _print_json(measurement.to_dict())
        elif not quiet:
            summaries.show_measurement(measurement)

    check_destinations(models, None, [page])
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


def _print_json(content: dict[str, Any]) -> None:
    echo(json.dumps(content, indent=2))


layoutopt_command.add_command(compile_command)
layoutopt_command.add_command(split_command)
for _command in (layoutopt_command, *layoutopt_command.commands.values()):
    _command.help = chips.with_a_chip(_command.help or "")
