"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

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


def _data(context: click.Context, option: click.Parameter, entries: tuple[str, ...]) -> dict[str, Any]:
    _named(entries, "NAME:FILE.npy")
    return dict(map(_load_array, entries))


def _load_array(entry: str) -> tuple[str, Any]:
    """A path may contain colons too, so the name ends at the first colon after which a file is named."""
    from pathlib import Path

    import numpy as np

    cuts = [index for index, character in enumerate(entry) if character == ":"]
    cut = next((index for index in cuts if Path(entry[index + 1 :]).is_file()), cuts[-1])
    name, path = entry[:cut], entry[cut + 1 :]
    try:
        array = np.load(path, allow_pickle=False)
    except OSError as error:
        raise click.BadParameter(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # numpy lets through whatever its parsers raise
        array = None
    if not isinstance(array, np.ndarray):
        raise click.BadParameter(f"{path} is not a .npy file; write it with numpy.save")
    return name, array


def _together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


choice_options = _together(
    click.option(
        "--target", default="onnx", metavar="NAME|FILE", help="onnx (default), nchw, nhwc, qnn, or a TOML profile."
    ),
    click.option(
        "--strategy",
        type=click.Choice(["optimal", "forward"]),
        default="optimal",
        help="All layouts at once (default), or TIM-VX's one pass as a baseline.",
    ),
    click.option("--inline", is_flag=True, help="Leave no local functions in the result."),
    click.option("--report", "page", metavar="FILE.html", help="Also write the report as a page."),
)

interface_options = _together(
    click.option(
        "--input-layout",
        "input_layouts",
        multiple=True,
        metavar="[NAME:]OLD:NEW",
        help="Change an input's layout, as in image:nchw:nhwc.",
    ),
    click.option(
        "--output-layout", "output_layouts", multiple=True, metavar="[NAME:]OLD:NEW", help="Change an output's layout."
    ),
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        callback=_shapes,
        metavar="NAME:1,3,224,224",
        help="Sizes to verify and to count bytes at. Declared shapes stay.",
    ),
    click.option("--input-data", multiple=True, callback=_data, metavar="NAME:FILE.npy", help="Values to verify with."),
)

deep_option = click.option("--deep", is_flag=True, help="Compare the intermediate tensors too.")

output_options = _together(
    click.option("--json", "as_json", is_flag=True, help="Print the report as JSON."),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors, and JSON if asked for."),
    click.option("-v", "--verbose", is_flag=True, help="Log each stage to standard error."),
)
