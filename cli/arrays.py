"""Reads what --input-data names: NAME:FILE.npy for one input, or FILE.npz for several."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click


def read_arrays(entries: Iterable[str]) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for entry in entries:
        for name, array in _read_entry(entry).items():
            if name in arrays:
                raise click.BadParameter(f"input {name!r} is given data twice; keep one")
            arrays[name] = array
    return arrays


def paths_of(entries: Iterable[str]) -> list[str]:
    return [_split(entry)[1] for entry in entries]


def _read_entry(entry: str) -> dict[str, Any]:
    name, path = _split(entry)
    content = _load(path)
    if name is None:
        if not isinstance(content, dict):
            raise click.BadParameter(f"{path} is one array with no name; write NAME:{path}")
        return content
    if not isinstance(content, dict):
        return {name: content}
    if name not in content:
        raise click.BadParameter(f"{path} has no array {name!r}, only {', '.join(map(repr, content)) or 'none'}")
    return {name: content[name]}


def _split(entry: str) -> tuple[str | None, str]:
    """Names and paths may both contain colons, so the path starts at the first place from which it names a file."""
    starts = [0, *(index + 1 for index, character in enumerate(entry) if character == ":")]
    start = next((index for index in starts if os.path.isfile(entry[index:])), starts[-1])  # noqa: PTH113  # never raises
    return entry[: start - 1] if start else None, entry[start:]


def _load(path: str) -> Any:
    """An array, or a dict of them. The content decides, not the extension."""
    import numpy as np

    try:
        with Path(path).open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else {name: content[name] for name in content.files}
    except OSError as error:
        raise click.BadParameter(f"cannot read {path}: {error.strerror}") from None
    except Exception:  # numpy lets through whatever its parsers raise
        raise click.BadParameter(
            f"{path} is not a .npy file, nor an .npz of plain arrays; write it with numpy.save or numpy.savez"
        ) from None
