"""The flags for quantising, and what it cost as people read it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from .options import together
from .terminal import table

if TYPE_CHECKING:
    from layoutopt import Quantisation

quantising_options = together(
    click.option(
        "--quantise",
        "--quantize",
        "quantise",
        type=click.Choice(["w8a16", "w8a8", "w4a16"], case_sensitive=False),
        help="Also quantise, to so many bits for weights (w) and for activations (a).",
    ),
    click.option(
        "--calibration",
        metavar="FILE.npz|FOLDER",
        help="Real inputs by name, stacked on a new first axis, or a folder with an .npz for each.",
    ),
    click.option(
        "--min-snr", type=float, metavar="DB", help="Give layers more bits until this signal to noise (default 20)."
    ),
    click.option("--keep-float", multiple=True, metavar="PATTERN", help="Do not quantise this module; * is any text."),
)


def show_quantisation(quantisation: Quantisation) -> None:
    table([("dB", "output"), *((f"{output.snr:.1f}", output.name) for output in quantisation.outputs)], "><")
    if raised := [(each.bits, f"the {each.part} of {each.op_type} {each.name}") for each in quantisation.raised]:
        table([("raised to bits", "32 stands for float"), *raised], "><")
    rows = [
        (f"{layer.own_snr:.1f}", f"{layer.snr:.1f}", f"{layer}{', beyond its calibrated range' * layer.saturates}")
        for layer in quantisation.worst_layers()
    ]
    if rows:
        table([("dB alone", "dB so far", "the layers that lose the most"), *rows], ">><")
