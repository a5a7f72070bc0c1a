"""What a chip makes of the values of any model, for `measure` and `verify`."""

from dataclasses import replace

from layoutopt.checking.bench import Bench
from layoutopt.checking.diagnosis import diagnose
from layoutopt.errors import ModelError, UsageError
from layoutopt.files import Draft, Source
from layoutopt.graph.model import Graph
from layoutopt.interface import Interface
from layoutopt.interface.fixing import flags_to_fix
from layoutopt.pipeline import Options, read_graph
from layoutopt.report.chip import ChipCheck, ChipVerification
from layoutopt.report.faults import FAIR_DB, Fault, is_less_accurate, tried_on
from layoutopt.runtimes.computing import PATIENCE_SECONDS
from layoutopt.runtimes.protocol import Runtime
from layoutopt.search import Effort, Subject
from layoutopt.search.agreement import is_quantised
from layoutopt.search.arena import Arena, Entrant, arena_for
from layoutopt.search.readings import reading_of
from layoutopt.targets.target import Target
from layoutopt.verification import SampleRun, Verification
from layoutopt.verification.results import Difference


def inspect_values(subject: Subject, entrant: Entrant, arena: Arena, effort: Effort) -> list[str]:
    """Gives a loaded entrant its dB against itself on the CPU, and its fault. Returns notes."""
    if not arena.runtime.floats or entrant.cost is None:
        return []
    try:
        graph = _graph_of(subject.source, subject.interface)
    except ModelError:  # The runtime may take what we cannot read.
        return []
    bench = Bench(arena, effort, subject.source, subject.interface, graph)
    arena.emulate(entrant, bench.trials)
    if entrant.snr is None:
        return [] if entrant.problem else [f"the values of {subject.name} could not be checked"]
    if not is_quantised(subject.source):  # whose roundings differ from runtime to runtime
        entrant.agrees = entrant.snr >= FAIR_DB
        entrant.fault = None if entrant.agrees else _fault(graph, bench)
    return [f"dB compare the emulator's values with those on the CPU, on {tried_on(bench.samples)}"]


def check_is_emulated(runtime: Runtime, source: Source) -> None:
    if not runtime.floats:
        raise UsageError(f"{runtime.name} emulates no chip; `layoutopt measure --on` compares its values")
    if runtime.needs_fixed_sizes and (flags := flags_to_fix(source.proto, {})):
        raise UsageError(f"{runtime.name} takes fixed sizes only; optimise the model with {flags}")


def verify_on_chip(
    on_cpu: Verification, a: Source, b: Source, interface: Interface, runtime: Runtime, effort: Effort
) -> Verification:
    """Both run on the chip, and are held against `a` on the CPU."""
    names, theirs = ([output.name for output in source.proto.graph.output] for source in (a, b))
    if sorted(names) != sorted(theirs):
        return on_cpu
    graph = _graph_of(b, Interface())
    with arena_for(runtime, max(PATIENCE_SECONDS, effort.time_limit)) as arena:
        bench, plain = (
            Bench(arena, effort, a, interface, graph),
            replace(interface, input_vectors={}, output_vectors={}),
        )
        old = arena.try_out(Draft.of(a), bench.trials_with(plain) if interface.changes_layouts else bench.trials, "A")
        bench.trials = [SampleRun(feeds, [want[names.index(n)] for n in theirs]) for feeds, want in bench.trials]
        new, bench.effort = bench.run("B", Draft.of(b)), Effort(effort.seconds)
        is_poor = new.snr is not None and (new.snr < FAIR_DB or is_less_accurate(new.snr, old.snr))
        new.fault = _fault(graph, bench) if is_poor and on_cpu.agree and not is_quantised(b) else None
    before, after = reading_of(old, old.cost), reading_of(new, old.cost if old.offload == new.offload else None)
    chip = ChipCheck(runtime.name, runtime.unit, before, after, bench.samples, notes=runtime.notes)
    found = ChipVerification(**vars(on_cpu), chip=chip)
    if on_cpu.agree and chip.mood == "bad":
        return replace(found, agree=False, verified=False, first_difference=Difference(chip.summary()))
    return found


def _graph_of(source: Source, interface: Interface) -> Graph:
    return read_graph(source, Options(Target(), interface=interface))


def _fault(graph: Graph, bench: Bench) -> Fault | None:
    return found.fault if (found := diagnose(graph, bench)) else None
