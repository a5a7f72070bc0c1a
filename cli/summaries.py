"""The reports, as people read them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .terminal import say, table

if TYPE_CHECKING:
    from layoutopt import Report, Verification


def _figures(report: Report) -> None:
    before, after = report.before, report.after
    say(f"Target {report.target}: for {report.runtime}")
    rows: list[tuple[str, object, object]] = [
        ("", "before", "after"),
        ("Transposes", before.transposes, after.transposes),
    ]
    rows += [("bytes moved", before.bytes, after.bytes), ("nodes", before.nodes, after.nodes)]
    table(rows, "<>>")
    if after.wrapper_transposes:
        kept = f"{after.transposes - after.wrapper_transposes} ({after.bytes - after.wrapper_bytes:,} bytes)"
        wrappers = after.wrapper_transposes
        say(f"{wrappers} of them wrap channels-last operators; a runtime that cancels those keeps {kept}.")
    if report.sample_shapes:
        say(
            "Bytes are counted at " + ", ".join(f"{name} {list(shape)}" for name, shape in report.sample_shapes.items())
        )
    for role, vectors in (("Input", report.inputs), ("Output", report.outputs)):
        for name, vector in vectors.items():
            if vector and list(vector) != sorted(vector):
                say(f"{role} `{name}` is now the old one transposed by {list(vector)}.")
    if report.strategy == "forward":
        say("Layouts: one forward pass, which need not be optimal.")
    else:
        say(
            "Layouts: optimal over all candidates."
            if report.optimal
            else "Layouts: the best found within the bound on effort."
        )
    for note in report.notes:
        say(f"Note: {note}", fg="yellow")


def _hints(report: Report, label: str, most: int | None = None) -> None:
    for hint in report.hints[:most]:
        left = f"{hint.transposes} Transpose{'' if hint.transposes == 1 else 's'} ({hint.bytes:,} bytes)"
        say(f"{label}{hint.change} would leave {left}, {hint.condition}.", fg="cyan")


def _verdict(verification: Verification) -> None:
    colour = "green" if verification.verified else "yellow" if verification.agree else "red"
    summary = verification.summary()
    say(summary[:1].upper() + summary[1:], fg=colour)
    for note in verification.notes:
        say(f"Note: {note}", fg="yellow")


def show_result(report: Report, output: str, seconds: float) -> None:
    _figures(report)
    if report.verification is not None:
        _verdict(report.verification)
    else:
        say("Not checked, as --no-verify asks.", fg="yellow")
    say(f"Wrote {output} in {seconds:.1f} s.")
    _hints(report, "Hint: ", most=1)
    if not report.hints and report.after.transposes > report.after.wrapper_transposes:
        say("`layoutopt explain` says why the others stay, and what would help.")


def show_explanation(report: Report) -> None:
    _figures(report)
    say()
    if not report.remaining:
        say("No Transpose would remain.", fg="green")
        return
    rows = [
        (count, count * entry.bytes, list(entry.perm), entry.tensor, entry.reason) for count, entry in report.rows()
    ]
    table([("count", "bytes", "perm", "tensor"), *(row[:4] for row in rows)], ">><<", details=[row[4] for row in rows])
    if report.after.transposes == report.after.wrapper_transposes:
        return
    say()
    say(
        "What would help:"
        if report.hints
        else "Neither another target nor the layout of an input or output named above leaves less."
    )
    _hints(report, "  ")


def show_verification(verification: Verification) -> None:
    if verification.outputs:
        rows = [
            (out.name, "-" if out.shape is None else list(out.shape), out.type, f"{out.max_error:.2g}", out.verdict)
            for out in verification.outputs
        ]
        table([("output", "shape", "type", "largest error", "verdict"), *rows], "<<<><")
    _verdict(verification)
