"""The command `compile`, and its summary."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import click

from . import chips
from .destinations import check_not_read
from .options import data_option, output_options
from .terminal import echo, progress, say, show_notes, table

if TYPE_CHECKING:
    from layoutopt import Compilation


@click.command("compile", epilog="\b\nChips:\n  " + "\n  ".join(chips.RUNTIMES))
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.argument("output")
@click.option("--on", metavar="CHIP", required=True, help="The chip to compile for.")
@data_option
@click.option("--calibration", metavar="FILE.npz|FOLDER", help="Have the vendor's compiler quantise, on these samples.")
@click.option("--min-snr", type=float, metavar="DB", help="Write nothing below this signal to noise (default 10).")
@click.option("--no-verify", is_flag=True, help="Do not compare the chip's values with onnxruntime's.")
@click.option("--force", is_flag=True, help="Allow writing over an input, or over a model that is not compiled.")
@output_options
def compile_command(
    models: tuple[str, ...], output: str, no_verify: bool, as_json: bool, quiet: bool, verbose: bool, **options: Any
) -> None:
    """Compile an optimised MODEL for a chip, check it, and write the files that an app loads.

    Several models go into the folder OUTPUT under their own names, and share their weights.

    \b
    Examples:
      layoutopt compile out.onnx app.onnx --on {runtime}
      layoutopt compile prefill.onnx decode.onnx app --on {runtime}
    """
    check_not_read([output], "name another file, or pass --force")
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        compilation = layoutopt.compile(models, output, verify=not no_verify, **options)
    if as_json:
        echo(json.dumps(compilation.to_dict(), indent=2))
    elif not quiet:
        _show(compilation, no_verify)


def _show(compilation: Compilation, no_verify: bool) -> None:
    import layoutopt

    say(f"Compiled for {compilation.chip}, to load with {compilation.needs}.")
    table([("wrote", "bytes"), *compilation.files.items()], "<>")
    if compilation.shares_weights:
        say("The models share the weights that they have in common.")
    for model in compilation.models:
        if model.snr is not None:
            against = "against onnxruntime on the CPU; no device was used"
            say(f"{model.path} has {model.snr:.1f} dB of signal to noise in the emulator, {against}.", style="green")
    if no_verify:
        say("Not checked, as --no-verify asks.", style="yellow")
    for model in compilation.models:
        if model.on_cpu:
            command = " ".join(
                map(layoutopt.quoted, ["layoutopt", "measure", model.model, "--on", compilation.runtime])
            )
            nodes = "1 node stays" if model.on_cpu == 1 else f"{model.on_cpu:,} nodes stay"
            say(f"In {model.path}, {nodes} on the CPU. This says why: {command}", style="yellow")
    show_notes(compilation.notes)
    say(f"{'Keep these files in one folder. ' if len(compilation.files) > 1 else ''}On the device:")
    for line in compilation.loading.splitlines():
        say(f"  {line}", style="cyan")
