"""The commands, and the exit codes: 0 for success, 1 if models differ, 2 for bad usage or a bad file."""

import gc
import json
import os
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any

import click

from . import summaries
from .options import choice_options, deep_option, interface_options, output_options
from .terminal import echo, progress, say, table

DIFFERENT, BAD_INPUT, BUG, INTERRUPTED = 1, 2, 70, 130
TARGETS = """\b
Which target? The wrong one can add Transposes.
  onnx   onnxruntime on a CPU (the default)
  nchw   channels-first back ends that run the graph as given
  nhwc   channels-last hardware that maps our functions to its kernels
  qnn    Qualcomm's QNN through onnxruntime
"""


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}, epilog=TARGETS)
@click.version_option(package_name="layoutopt", message="layoutopt %(version)s")
def layoutopt_command() -> None:
    """Take the Transposes out of ONNX models.

    \b
    Examples:
      layoutopt optimize model.onnx out.onnx
      layoutopt explain model.onnx --target nchw
      layoutopt verify model.onnx out.onnx
    """


@layoutopt_command.command(epilog=TARGETS)
@click.argument("model")
@click.argument("output")
@choice_options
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
      layoutopt optimize model.onnx out.onnx --input-layout nchw:nhwc
      layoutopt optimize model.onnx out.onnx --input-shape image:1,3,224,224
    """
    start = time.perf_counter()
    _check_destinations(model, output, page, force=force)
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        result = layoutopt.optimize(model, verify=not no_verify, **options)
        if page:
            result.save_report(page)
        result.save(output, external_data=external_data, force=force)
    if as_json:
        _print_json(result.report.to_dict())
    elif not quiet:
        summaries.show_result(result.report, output, time.perf_counter() - start)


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
    _check_destinations(model, None, page, force=False)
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


def _check_destinations(model: str, output: str | None, page: str | None, *, force: bool) -> None:
    """Saving checks all this too, but only after the work is done."""
    from pathlib import Path

    for path in (Path(name) for name in (output, page) if name is not None):
        if not path.parent.is_dir():
            raise click.UsageError(f"the folder {path.parent} does not exist; create it first")
        if path.is_dir():
            raise click.UsageError(f"{path} is a folder; name a file inside it")
    others = [model, output, f"{output}.data"] if output else [model]
    if page and os.path.realpath(page) in map(os.path.realpath, others):
        raise click.UsageError("the model and the report would be the same file; name two")
    if output and not force and Path(output).exists() and Path(model).exists() and Path(output).samefile(model):
        raise click.UsageError(f"{output} is the input; name another file, or pass --force")


def _print_json(content: dict[str, Any]) -> None:
    echo(json.dumps(content, indent=2))


def run(arguments: Sequence[str] | None = None) -> int:
    try:
        return int(layoutopt_command.main(arguments, "layoutopt", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except click.ClickException as error:
        return _fail(error.format_message(), BAD_INPUT)
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted; no file was left half written", INTERRUPTED)
    except MemoryError:
        return _fail("out of memory; pass --no-verify, or smaller sizes with --input-shape", BAD_INPUT)
    except OSError as error:
        return _fail(
            f"cannot use {error.filename or 'a file'}: {error.strerror}; check the path and the disk", BAD_INPUT
        )
    except Exception as error:
        import layoutopt

        if not isinstance(error, layoutopt.LayoutoptError):
            traceback.print_exc()
            return _fail("that is a bug in layoutopt; please report it", BUG)
        return _fail(str(error), DIFFERENT if isinstance(error, layoutopt.MismatchError) else BAD_INPUT)


def _fail(message: str, code: int) -> int:
    say(f"layoutopt: {message}", err=True)
    return code


def main() -> None:
    # Nearly all objects live to the end, so searching them for garbage, now or on the way out, only takes time.
    gc.set_threshold(2_000_000)
    code = run()
    gc.freeze()
    sys.exit(code)
