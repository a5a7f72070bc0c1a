"""Options that several commands share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from .arrays import paths_of, read_arrays
from .chips import TARGETS
from .destinations import DATA_FILES

Command = TypeVar("Command", bound=Callable[..., Any])


def _named(entries: tuple[str, ...], form: str) -> list[tuple[str, str]]:
    """Names may contain colons, so the last one separates."""
    for entry in entries:
        if ":" not in entry:
            raise click.BadParameter(f"write {form}, not {entry!r}")
    return [(entry.rpartition(":")[0], entry.rpartition(":")[2]) for entry in entries]


def _shapes(context: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, list[int]]:
    form = "NAME:1,3,224,224"
    try:
        return {name: [int(size) for size in sizes.split(",") if sizes] for name, sizes in _named(entries, form)}
    except ValueError:
        raise click.BadParameter(f"write {form}, with whole numbers") from None


def _data(context: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, Any] | str:
    context.meta[DATA_FILES] = paths_of(entries)
    if folders := list(filter(os.path.isdir, entries)):
        if len(entries) > 1:
            raise click.BadParameter(f"the folder {folders[0]} gives whole samples; pass nothing beside it")
        return folders[0]
    return read_arrays(entries)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


page_option = click.option("--report", "page", metavar="FILE.html", help="Also write the report as a page.")

choice_options = together(
    click.option(
        "--target", metavar="NAME|FILE", help=f"{', '.join(TARGETS)}, or a TOML profile. NAME:CHIP names the chip."
    ),
    click.option(
        "--strategy",
        type=click.Choice(["optimal", "forward"], case_sensitive=False),
        default="optimal",
        help="All layouts at once (default), or TIM-VX's one pass as a baseline.",
    ),
    click.option("--inline", is_flag=True, help="Leave no local functions in the result."),
    click.option("--fix-shapes", is_flag=True, help="Make the sizes given with --input-shape the model's own."),
    page_option,
)

layout_options = together(
    click.option(
        "--input-layout",
        "input_layouts",
        multiple=True,
        metavar="[NAME:]OLD:NEW",
        help="Change an input's layout, as in image:nchw:nhwc. A * in NAME stands for any text.",
    ),
    click.option(
        "--output-layout", "output_layouts", multiple=True, metavar="[NAME:]OLD:NEW", help="Change an output's layout."
    ),
)

data_option = click.option(
    "--input-data",
    multiple=True,
    callback=_data,
    metavar="NAME:FILE.npy|FILE.npz|FOLDER",
    help="Real inputs: one sample, many stacked on a new first axis, or a folder with an .npz for each.",
)

sample_options = together(
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        callback=_shapes,
        metavar="NAME:1,3,224,224",
        help="Sizes to run at and to count bytes at. Declared shapes stay.",
    ),
    data_option,
)

interface_options = together(layout_options, sample_options)

effort_option = click.option(
    "--effort", type=float, metavar="SECONDS", help="About how long a search may take at most (default 240)."
)

deep_option = click.option("--deep", is_flag=True, help="Compare the intermediate tensors too.")

output_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors, and JSON if asked for."),
    click.option("-v", "--verbose", is_flag=True, help="Print all figures, and log each stage to standard error."),
)
