"""Printing that is safe for any name a model may hold, and progress that only a terminal sees."""

import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

_PROGRESS_DELAY = 0.5
_BAR_WIDTH = 20


def printable(text: str) -> str:
    """Control characters, such as those that move the cursor, are spelled out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    line = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    echo(click.style(line, **style) if style and not os.environ.get("NO_COLOR") else line, err=err)


def echo(text: str, *, err: bool = False) -> None:
    """A reader that stops early, as `head` does, must not change the exit code."""
    try:
        click.echo(text, err=err)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())


def table(
    rows: Sequence[Sequence[object]], align: str, details: Sequence[Sequence[str | None]] = (), indent: int = 0
) -> None:
    """The first row is the heading. `align` has a `<` or a `>` for each column. Details go under the other rows."""
    cells = [[printable(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for index, row in enumerate(cells):
        line = "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True))
        say(line.rstrip(), **({} if index else {"bold": True}))
        for detail in filter(None, details[index - 1] if index and details else ()):
            say(" " * (indent or widths[0] + 2) + detail, dim=True)


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        say(f"{time.monotonic() - self.start:6.2f} s  {record.getMessage()}", err=True)


class _StatusLine(_Log):
    """One line that shows the latest stage and the time, and is gone at the end.

    A record with a `progress` from 0 to 1 starts a bar, and from then on only such records count as stages.
    """

    def __init__(self) -> None:
        super().__init__()
        self._stage = "starting"
        self._share: float | None = None
        self._done = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self._painter.start()

    def emit(self, record: logging.LogRecord) -> None:
        if (share := getattr(record, "progress", None)) is not None:
            self._share = max(share, self._share or 0)
        if share is not None or self._share is None:
            self._stage = printable(record.getMessage())

    def _line(self) -> str:
        bar = "" if self._share is None else f"[{'#' * round(self._share * _BAR_WIDTH):-<{_BAR_WIDTH}}]  "
        return f"{time.monotonic() - self.start:.0f} s  {bar}{self._stage}"[: shutil.get_terminal_size().columns - 1]

    def _paint(self) -> None:
        line = ""
        while not self._done.wait(_PROGRESS_DELAY):
            line = self._line().ljust(len(line))
            click.echo(f"\r{line}", nl=False, err=True)
        if line:
            click.echo(f"\r{' ' * len(line)}\r", nl=False, err=True)

    def close(self) -> None:
        self._done.set()
        self._painter.join()
        super().close()


@contextmanager
def progress(*, quiet: bool, verbose: bool) -> Iterator[None]:
    if quiet and verbose:
        raise click.UsageError("--quiet and --verbose contradict each other; pass one")
    if quiet or not (verbose or sys.stderr.isatty()):
        yield
        return
    logger, handler = logging.getLogger("layoutopt"), _Log() if verbose else _StatusLine()
    level = logger.level
    logger.setLevel(logging.DEBUG if verbose else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()
