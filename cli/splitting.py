"""The command `split`, and its summary."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from . import chips
from .destinations import check_not_read
from .options import output_options, sample_options
from .terminal import echo, progress, say, show_notes, table

if TYPE_CHECKING:
    from layoutopt import Chain

_MOST_PORTS = 4


@click.command("split")
@click.argument("model")
@click.argument("folder")
@click.option("--at", multiple=True, metavar="TENSOR", help="Cut behind this tensor instead; may be repeated.")
@click.option("--chunk", type=int, metavar="STEPS", help="Run a stage of free length in overlapping chunks this long.")
@sample_options
@click.option("--no-verify", is_flag=True, help="Do not compare the stages with the whole in onnxruntime.")
@click.option("--force", is_flag=True, help="Allow writing over a file that this run reads.")
@output_options
def split_command(
    model: str, folder: str, no_verify: bool, as_json: bool, quiet: bool, verbose: bool, **options: Any
) -> None:
    """Cut MODEL into stages where its sizes depend on data, so that an NPU can take the costly ones.

    \b
    Examples:
      layoutopt split detector.onnx stages
      layoutopt split voice.onnx stages --input-data sentences --chunk 128
      layoutopt split model.onnx stages --at features
    """
    check_not_read(list(map(str, Path(folder).glob("stage*.samples/*"))), "name another folder, or pass --force")
    with progress(quiet=quiet, verbose=verbose):
        import layoutopt

        chain = layoutopt.split(model, folder, verify=not no_verify, **options)
    if as_json:
        echo(json.dumps(chain.to_dict(), indent=2))
    elif not quiet:
        _show(chain)


def _show(chain: Chain) -> None:
    say(f"Wrote {len(chain.stages)} stages, and {chain.folder / 'manifest.json'}.")
    rows = [
        (str(chain.folder / stage.file), stage.device.upper(), stage.nodes, (_ports(stage.inputs), stage.why))
        for stage in chain.stages
    ]
    table([("stage", "for the", "nodes", "inputs"), *rows], "<<><")
    if chain.checked_on:
        samples = "1 sample" if chain.checked_on == 1 else f"{chain.checked_on:,} samples"
        say(f"The stages give what the whole model gives, on {samples} in onnxruntime on the CPU.", style="green")
    else:
        say("Not checked, as --no-verify asks.", style="yellow")
    for stage in chain.stages:
        if chunks := stage.chunks:
            say(
                f"{stage.name} runs in chunks of {chunks.length}, less {chunks.overlap} at each join. The joined "
                f"result has {chunks.snr:.0f} dB of signal to noise; half a chunk, filled up with zeros, has "
                f"{chunks.padded_snr:.0f} dB.",
                style="green",
            )
    show_notes(chain.notes)
    for stage in chain.stages:
        if stage.device == "npu":
            say(f"Next: {_next_command(chain, stage)}", style="cyan")


def _ports(ports: list[Any]) -> str:
    spelled = [f"{port.name} [{'?' if port.shape is None else ','.join(map(str, port.shape))}]" for port in ports]
    rest = len(spelled) - _MOST_PORTS
    return ", ".join(spelled[:_MOST_PORTS]) + (f" and {rest} more" if rest > 0 else "")


def _next_command(chain: Chain, stage: Any) -> str:
    import layoutopt

    paths = [str(chain.folder / name) for name in (stage.file, f"{stage.name}.npu.onnx")]
    words = ["layoutopt", "optimize", *paths, "--target", chips.with_a_chip("{target}")]
    if stage.samples:  # only chunks are sure to have the same sizes
        first = chain.folder / stage.samples[0]
        data = first if stage.free_sizes and not stage.chunks else first.parent
        words += ["--fix-shapes"] * bool(stage.free_sizes) + ["--input-data", str(data)]
    return " ".join(map(layoutopt.quoted, words))
