"""Refuses a path to write to before any work is done. Saving checks it again, but knows nothing of --input-data."""

import os
from pathlib import Path

import click

from .chips import TARGETS

DATA_FILES = "layoutopt.data_files"
"""The key under which the context remembers what --input-data has read."""


def check_destinations(models: tuple[str, ...], output: str | None, companions: list[str | None]) -> None:
    for path in (Path(name) for name in (output, *companions) if name is not None):
        if not path.parent.is_dir():
            raise click.UsageError(f"the folder {path.parent} does not exist; create it first")
        if path.is_dir():
            raise click.UsageError(f"{path} is a folder; name a file inside it")
    results = [output, f"{output}.data"] if output else []
    for name in filter(None, companions):
        if os.path.realpath(name) in map(os.path.realpath, [*models, *results]):
            raise click.UsageError(f"{name} would be the same file as a model or another result; give it its own name")
        results.append(name)
    advice = "name another file, or pass --force" if output else "name another file"
    if output and _is_among(output, [*models]) and not click.get_current_context().params.get("force"):
        raise click.UsageError(f"{output} is the input; {advice}")
    check_not_read(results, advice)


def check_not_read(names: list[str], advice: str) -> None:
    context = click.get_current_context()
    for name in () if context.params.get("force") else names:
        if _is_among(name, _other_inputs(context)):
            raise click.UsageError(f"{name} is an input of this run; {advice}")


def _other_inputs(context: click.Context) -> list[str]:
    target, samples = (context.params.get(name) or "" for name in ("target", "calibration"))
    return [*context.meta.get(DATA_FILES, ()), samples, "" if target.lower() in TARGETS else target]


def _is_among(name: str, paths: list[str]) -> bool:
    exists = os.path.exists  # never raises
    return exists(name) and any(exists(path) and Path(name).samefile(path) for path in paths)
