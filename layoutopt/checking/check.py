"""The check that `optimize` makes by default: the original and the result, each compiled once and run."""

import logging
from dataclasses import replace

from layoutopt import pipeline
from layoutopt.checking.bench import Bench
from layoutopt.checking.candidates import RESULT, Candidate, best_of, cheapest, dear_beside, split, wrong_beside
from layoutopt.checking.repair import repair
from layoutopt.checking.taking_back import Retreat, guards
from layoutopt.chips.finding import checking_runtime
from layoutopt.errors import UsageError
from layoutopt.files import Source
from layoutopt.files.protos import all_nodes
from layoutopt.pipeline import Options, Outcome
from layoutopt.report.chip import ChipCheck
from layoutopt.report.faults import ENOUGH_DB, FAIR_DB, Fault
from layoutopt.report.measurement import ORIGINAL
from layoutopt.result import Result, draft_of
from layoutopt.runtimes.computing import PATIENCE_SECONDS
from layoutopt.search.agreement import is_quantised
from layoutopt.search.arena import arena_for
from layoutopt.search.effort import Effort
from layoutopt.search.readings import reading_of
from layoutopt.targets.forms import FREE_LAYOUTS
from layoutopt.targets.target import UNCHANGED, Target

log = logging.getLogger(__name__)


def check_on_chip(result: Result, seconds: float | None) -> Result:
    """The same result with `report.chip`, or a better one. To look for that may take about so many `seconds`."""
    source, options, outcome = result._draft.source, result._options, result._outcome
    name = options.target.check_with
    try:
        runtime = checking_runtime(name)
        if runtime.method != "estimate":  # A profile from elsewhere must not start a program or a device.
            raise UsageError("that is no chip's compiler; `layoutopt measure` takes it after --on")
        if runtime.needs_fixed_sizes and result.report.flags_to_fix:
            raise UsageError("its compiler takes fixed sizes only; add --fix-shapes")
        with arena_for(runtime, max(PATIENCE_SECONDS, Effort(seconds).time_limit)) as arena:
            bench = Bench(arena, Effort(seconds), source, options.interface, outcome.graph)
            best, chip = _check(source, options, outcome, bench)
    except UsageError as error:
        result.report = replace(result.report, chip=ChipCheck(name, unchecked=str(error)))
        return result
    measurement = result.report.measurement
    if best.outcome is not outcome or best.repair:
        result = Result(source, best.options, best.outcome, replace(best.draft, source=source))
    result.report = replace(result.report, chip=chip, measurement=measurement)
    return result


def _check(source: Source, options: Options, outcome: Outcome, bench: Bench) -> tuple[Candidate, ChipCheck]:
    target, runtime = options.target, bench.arena.runtime
    kept = {key: getattr(target, key) for key in ("name", "runtime", "inline", "check_with")}
    unchanged = replace(options, target=Target.load(UNCHANGED, **kept))
    original = _candidate(ORIGINAL, source, unchanged, pipeline.run(source, unchanged), bench)
    first = _candidate(RESULT, source, options, outcome, bench)
    old, results, fault = original.entrant, [first], None
    if flaw := wrong_beside(first.entrant, old) or dear_beside(first.entrant, old):
        bench.effort = Effort(bench.effort.seconds)
        results = Retreat(source, pipeline.read_graph(source, unchanged), first, old, bench).search()
    elif not first.entrant.works:
        results += _with_other_layouts(source, options, bench)
    if bench.samples and not is_quantised(source):
        bench.effort = Effort(bench.effort.seconds)
        results, fault = _with_a_repair(results, bench)
    if _breaks_limits(source, original, target):
        best = best_of(results)
    else:
        is_cut_up = any(one.repair and one.repair.on_cpu for one in results)
        best = best_of(results, original, may_win_by_cost=is_cut_up or not any(map(guards, outcome.sites.values())))
    new = best.entrant
    is_wrong = new.snr is not None and new.snr < FAIR_DB
    after = reading_of(new, old.cost if new.offload == old.offload else None)
    return best, ChipCheck(
        runtime.name,
        runtime.unit,
        before=reading_of(old, old.cost),
        after=replace(after, name=RESULT, fault=fault if is_wrong else None),
        samples=bench.samples,
        flaw=flaw,
        taken_back=best.taken_back,
        keeps_the_original=best is original,
        is_dearer=bool(dear_beside(new, old)),
        repair=best.repair,
        notes=runtime.notes,
    )


def _candidate(name: str, source: Source, options: Options, outcome: Outcome, bench: Bench) -> Candidate:
    draft = draft_of(source, options, outcome)
    return Candidate(options, outcome, draft, bench.run(name, draft))


def _with_other_layouts(source: Source, options: Options, bench: Bench) -> list[Candidate]:
    """A compiler that fails on the original too has often tripped over a chain of Reshapes and Transposes."""
    switch = {FREE_LAYOUTS.name: not options.target.uses(FREE_LAYOUTS.name)}
    other = replace(options, target=Target.load(options.target, forms=switch))
    candidate = _candidate(RESULT, source, other, pipeline.run(source, other), bench)
    return [candidate] if candidate.entrant.works else []


def _breaks_limits(source: Source, original: Candidate, target: Target) -> bool:
    """What a profile rules out is never written, whatever the compiler makes of it."""
    is_too_new = target.max_opset is not None and original.outcome.graph.opset > target.max_opset
    return is_too_new or any(node.op_type in target.forbidden for node in all_nodes(source.proto))


def _with_a_repair(results: list[Candidate], bench: Bench) -> tuple[list[Candidate], Fault | None]:
    """Of the cheapest among the most accurate. One that is accurate only as it left the chip does not count."""
    usable = [one for one in results if one.entrant.snr is not None]
    if not usable:
        return results, None
    whole = [one for one in usable if split(one.entrant) <= split(usable[0].entrant)]
    base = cheapest([one for one in whole if not any(wrong_beside(one.entrant, other.entrant) for other in whole)])
    if base.entrant.snr is None or base.entrant.snr >= ENOUGH_DB:
        return results, None
    mended, fault = repair(base.outcome.graph, base.entrant.snr, bench)
    more = [base._replace(draft=mended.draft, entrant=mended.entrant, repair=mended.repair)] if mended else []
    return results + more, fault
