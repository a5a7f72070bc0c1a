"""A run in a few sentences, in the one order that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from layoutopt.report.chip import ChipCheck, Mood
from layoutopt.report.faults import FAIR_DB
from layoutopt.report.wording import interface_changes, spelled_size
from layoutopt.verification.results import counted

if TYPE_CHECKING:
    from layoutopt.report.report import Report

_MOST_KINDS = 2


class Statement(NamedTuple):
    text: str
    mood: Mood | None = None


class Summary(NamedTuple):
    """Within each part, what matters most comes first."""

    gained: list[Statement]
    checked: list[Statement]
    left: list[Statement]
    notes: list[str]


def summary_of(report: Report) -> Summary:
    gained, checked, left = ([_whole(each) for each in part(report)] for part in (_gained, _checked, _left))
    notes = [*(report.chip.remarks() if report.chip else ()), *report.notes]
    for part in (report.quantisation, report.verification, report.measurement):
        notes += part.notes if part is not None else ()
    return Summary(gained, checked, left, list(dict.fromkeys(notes)))


def _whole(statement: Statement) -> Statement:
    text = statement.text
    return statement._replace(text=text[:1].upper() + text[1:] + "." * (not text.endswith(".")))


def _gained(report: Report) -> Iterator[Statement]:
    quantisation, contest, chip = report.quantisation, report.measurement, report.chip
    if report.flags_to_fix:
        advice = f"add {report.flags_to_fix}, with the sizes that you use"
        yield Statement(f"nothing yet, as this NPU takes fixed sizes only: {advice}", "doubtful")
    elif quantisation and (gain := quantisation.gain()):
        yield Statement(gain, "doubtful" if quantisation.is_no_faster else "good")
    elif contest:
        yield Statement(contest.summary(), "doubtful" if contest.keeps_the_original else "good")
    elif chip and chip.after and chip.after.cost:
        yield from _on_the_chip(chip)
    elif report.check_with:
        yield Statement(f"the model is written for {report.runtime}. No compiler has said what that gains")
    if quantisation and not quantisation.is_all_float:
        yield Statement(f"the file goes from {' to '.join(map(spelled_size, vars(report.file_bytes).values()))}")
    elif not report.check_with or report.after.net_transposes < report.before.net_transposes:
        yield _transposes(report)
    yield from map(Statement, interface_changes(report))


def _on_the_chip(chip: ChipCheck) -> Iterator[Statement]:
    old, new = chip.before, chip.after
    assert old and new
    figure = f"on {chip.runtime}, the compiler estimates {new.cost:,.0f} {chip.unit}"
    if not old.loads:
        yield Statement(f"{figure}. The original does not compile there", "good")
    elif old.on_cpu != new.on_cpu:
        nodes = f"{counted(new.on_cpu or 0, 'node')} on the CPU, against {old.on_cpu} in the original"
        yield Statement(f"{figure}, with {nodes}", "good" if (new.on_cpu or 0) < (old.on_cpu or 0) else "doubtful")
    else:
        share = f": {new.ratio:.2f} times as many" if new.ratio else ""
        is_faster = bool(new.ratio and new.ratio < 1)
        yield Statement(f"{figure}, against {old.cost or 0:,.0f} before{share}", "good" if is_faster else None)
    if old.traffic and new.traffic:
        sizes = (spelled_size(round(each)) for each in (new.traffic, old.traffic))
        yield Statement(f"it estimates {' of traffic to and from memory, against '.join(sizes)} before")


def _transposes(report: Report) -> Statement:
    old, new = report.before, report.after
    if not (old.net_transposes or new.net_transposes):
        return Statement("the model has no Transposes to take out")
    counts = f"Transposes go from {old.net_transposes:,} to {new.net_transposes:,}"
    sizes = f"the data that they move from {spelled_size(old.net_bytes)} to {spelled_size(new.net_bytes)}"
    idle = f". The runtime is expected to cancel {new.wrapper_transposes:,} more in the file" * bool(
        new.wrapper_transposes
    )
    return Statement(f"{counts}, and {sizes}{idle}", "good" if new.net_bytes < old.net_bytes else None)


def _checked(report: Report) -> Iterator[Statement]:
    """The file that was written comes first, and the float model behind a quantised one earns it no colour."""
    verification, quantisation = report.verification, None if report.chip else report.quantisation
    if quantisation:
        is_doubtful = quantisation.weakest.snr < FAIR_DB or (report.check_with and quantisation.judge == "the CPU")
        yield Statement(quantisation.summary(), "doubtful" if is_doubtful else "good")
        yield from map(Statement, filter(None, [quantisation.raising()]))
    if verification is None:
        if not quantisation:
            yield Statement("not checked: the result was not run against the original", "doubtful")
    elif quantisation:
        yield Statement(f"the float model, before it was quantised: {verification.summary()}")
    else:
        where = ". Both models ran in onnxruntime on the CPU" * (verification.mood == "good")
        yield Statement(verification.summary() + where, verification.mood)
    if chip := report.chip:
        yield Statement(chip.summary(), chip.mood)


def _left(report: Report) -> Iterator[Statement]:
    if report.check_with:
        yield from _on_the_cpu(report)
    elif count := report.after.net_transposes:
        dearest = next(finding.first for finding in report.findings() if not finding.first.wrapper)
        stays = "1 Transpose stays, as" if count == 1 else f"{count:,} Transposes stay, the dearest as"
        yield Statement(f"{stays} {dearest.reason}")


def _on_the_cpu(report: Report) -> Iterator[Statement]:
    count, groups = report.nodes_on_cpu(), report.expected_on_cpu()
    if count is not None:
        some = f"the compiler leaves {counted(count, 'node')} on the CPU"
        yield Statement(some, "doubtful") if count else Statement("nothing: the compiler puts every node on the NPU")
    elif not groups and not report.flags_to_fix:
        yield Statement("no node is expected on the CPU")
    for first, *others in groups[:_MOST_KINDS]:
        more = f" and {len(others):,} more" if others else ""
        yield Statement(f"expected on the CPU: {first}{more}, as {first.reason}; {first.advice}", "doubtful")
    if rest := sum(map(len, groups[_MOST_KINDS:])):
        yield Statement(f"{counted(rest, 'other node')} may run there too")
