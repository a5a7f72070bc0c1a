"""Printing that is safe for any name a model may hold, and progress that only a terminal sees.

rich is imported late, and gets users' words only as `Text`, in which it sees no markup.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

COLOURS = {"good": "green", "doubtful": "yellow", "bad": "red", None: ""}


def _console(*, err: bool = False) -> Console:
    from rich.console import Console

    width = None if (sys.stderr if err else sys.stdout).isatty() else 100_000  # a pipe gets whole lines
    return Console(stderr=err, width=width, color_system=None if os.environ.get("NO_COLOR") else "auto")


def _text(content: object, style: str = "") -> Text:
    """A tuple is a line with remarks below it."""
    from rich.text import Text

    import layoutopt

    if isinstance(content, tuple):
        return Text("\n").join([_text(content[0]), *(_text(remark, "dim") for remark in content[1:] if remark)])
    if content is None or isinstance(content, bool):
        content = {True: "yes", False: "no", None: "-"}[content]
    return Text(layoutopt.printable(f"{content:,}" if isinstance(content, int) else str(content)), style)


def _show(content: RenderableType, *, err: bool = False, soft_wrap: bool = False) -> None:
    console = _console(err=err)
    with console.capture() as shown:
        console.print(content, soft_wrap=soft_wrap)
    echo("\n".join(line.rstrip() for line in shown.get().splitlines()), err=err)


def say(text: str = "", *, err: bool = False, style: str = "") -> None:
    _show(_text(text, style), err=err, soft_wrap=True)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", style="yellow")


def echo(text: str, *, err: bool = False) -> None:
    """A reader that stops early, as `head` does, must not change the exit code."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def table(rows: Sequence[Sequence[object]], align: str) -> None:
    """The first row is the heading. `align` has a `<` or a `>` for each column."""
    from rich.table import Table

    grid = Table(box=None, pad_edge=False)
    for title, side in zip(rows[0], align, strict=True):
        grid.add_column(_text(title), justify="left" if side == "<" else "right", overflow="fold")
    for row in rows[1:]:
        grid.add_row(*map(_text, row))
    _show(grid)


@contextmanager
def progress(*, quiet: bool, verbose: bool) -> Iterator[None]:
    if quiet and verbose:
        raise click.UsageError("--quiet and --verbose contradict each other; pass one")
    if verbose:
        start = time.monotonic()
        with _hearing(logging.DEBUG, lambda it: say(f"{time.monotonic() - start:6.2f} s  {it.getMessage()}", err=True)):
            yield
    elif sys.stderr.isatty() and not quiet:
        with _status_line() as show, _hearing(logging.INFO, show):
            yield
    else:
        yield


@contextmanager
def _status_line() -> Iterator[Callable[[logging.LogRecord], None]]:
    """A record with a `progress` from 0 to 1 starts a bar, and from then on only such records count as stages."""
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=_console(err=True), transient=True, refresh_per_second=4) as line:
        task = line.add_task("starting", total=None)

        def show(record: logging.LogRecord) -> None:
            if (share := getattr(record, "progress", None)) is not None:
                line.update(task, total=1, completed=max(share, line.tasks[0].completed))
            if share is not None or line.tasks[0].total is None:
                line.update(task, description=_text(record.getMessage()).plain)

        yield show


@contextmanager
def _hearing(level: int, hear: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    logger, handler = logging.getLogger("layoutopt"), logging.Handler()
    handler.emit = hear  # type: ignore[assignment]
    level_before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level_before)
