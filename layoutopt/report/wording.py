"""The sentences that help to read a report's figures, for the summary and the page alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector

if TYPE_CHECKING:
    from layoutopt.report.report import Report

_MOST_NAMED = 6


def remarks_on(report: Report) -> Iterator[str]:
    if report.after.wrapper_transposes:
        yield "The Transposes around channels-last operators cost nothing, as the runtime cancels them against its own."
        if implied := report.before.implied_transposes:
            yield f"The runtime itself adds {implied:,} to the original, and of those it runs all that it cannot merge."
    if report.sample_shapes:
        shapes = [f"`{name}` {list(shape)}" for name, shape in report.sample_shapes.items()]
        yield f"Bytes are counted at {some_of(shapes)}."
    old, new = report.before.guessed_transposes, report.after.guessed_transposes
    if old or new:
        yield f"Bytes are partly a guess: sizes are unknown for {old:,} of the Transposes before, and {new:,} after."
    yield f"The layouts are {_method(report)}."


def interface_changes(report: Report) -> list[str]:
    return [*_new_layouts("Input", report.inputs), *_new_layouts("Output", report.outputs)]


def spelled_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB" if size >= 1e4 else f"{size:,} bytes"


def some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" if rest > 1 else ", ".join(names)


def _new_layouts(role: str, vectors: Mapping[str, PermuteVector | None]) -> Iterator[str]:
    changed = defaultdict(list)
    for name, vector in vectors.items():
        if vector and vector != orders.identity(len(vector)):
            changed[vector].append(f"`{name}`")
    for vector, names in changed.items():
        subject = f"{role}s {some_of(names)} are" if names[1:] else f"{role} {names[0]} is"
        yield f"{subject} now the old {'ones' if names[1:] else 'one'} transposed by {list(vector)}."


def _method(report: Report) -> str:
    if report.measurement and report.measurement.keeps_the_original:
        return "the original's"
    if report.strategy == "forward":
        return "from one forward pass, and need not be the best"
    return (
        "optimal: no other choice among those considered costs less"
        if report.optimal
        else "the best found within the bound on effort"
    )
