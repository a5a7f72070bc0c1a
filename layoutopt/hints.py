"""What would leave fewer Transposes. Each figure comes from solving again."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from layoutopt import pipeline
from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import LayoutoptError
from layoutopt.files import Source
from layoutopt.interface.caches import abbreviated, changed_together
from layoutopt.interface.quoting import quoted
from layoutopt.pipeline import Options, Outcome
from layoutopt.report.reasons import Suspect
from layoutopt.report.report import Hint
from layoutopt.rules.elementwise import pointwise
from layoutopt.rules.registry import keeping_rank
from layoutopt.rules.signature import letters
from layoutopt.targets.target import Target

MAX_SUSPECTS = 6


class _Idea(NamedTuple):
    change: str
    condition: str
    options: Options


def find_hints(source: Source, options: Options, outcome: Outcome) -> list[Hint]:
    """The best first."""
    hints, now = [], outcome.after.net_bytes
    for idea in _ideas(source, options, outcome) if now else ():
        with suppress(LayoutoptError):
            left = pipeline.run(source, idea.options).after
            hints.append(Hint(idea.change, idea.condition, left.net_transposes, left.net_bytes))
    return sorted((hint for hint in hints if hint.bytes < now), key=lambda hint: hint.bytes)


def _ideas(source: Source, options: Options, outcome: Outcome) -> list[_Idea]:
    blame: Counter[Suspect] = Counter()
    for suspect in outcome.suspects:
        blame[suspect._replace(bytes=0)] += suspect.bytes
    remedies = filter(None, (_remove(suspect, source, options) for suspect, _ in blame.most_common()))
    changes = list(islice(_distinct(remedies), MAX_SUSPECTS))
    # A target for another kind of runtime is no help, and each channels-last one is a kind of its own.
    others = [t for t in map(Target.load, ("nchw", "onnx")) if t != options.target and t.kind == options.target.kind]
    targets = [_Idea(f"--target {t.name}", f"for {t.runtime}", replace(options, target=t)) for t in others]
    if outcome.graph.functions and not options.target.channels_last:
        inlining = replace(options, target=replace(options.target, inline=True))
        changes.append(_Idea("--inline", "if the model may lose its functions", inlining))
    return changes + targets


def _distinct(ideas: Iterable[_Idea]) -> Iterator[_Idea]:
    seen = set()
    for idea in ideas:
        if idea.change not in seen:
            seen.add(idea.change)
            yield idea


def _remove(suspect: Suspect, source: Source, options: Options) -> _Idea | None:
    kind, name, vector, _ = suspect
    if vector is None:
        supposing = replace(options, rules={**options.rules, name: keeping_rank(pointwise())})
        return _Idea(f"a rule for {name}", "if it is pointwise; see layoutopt.register_rule", supposing)
    graph, interface = source.proto.graph, options.interface
    declared = {"input": [info.name for info in graph.input], "output": [info.name for info in graph.output]}
    vectors = {"input": dict(interface.input_vectors), "output": dict(interface.output_vectors)}
    total = orders.compose(vectors[kind].get(name, orders.identity(len(vector))), vector)
    if total == orders.identity(len(total)) or all(name in names for names in declared.values()):
        return None
    ports, flags = changed_together(source.proto, (kind, name)), []
    for role, among in declared.items():
        names = {other for side, other in ports if side == role}
        vectors[role] |= dict.fromkeys(names, total)
        flags += [f"--{role}-layout {quoted(f'{n}:{_spell(total)}')}" for n in abbreviated(names, among)]
    condition = "if you can feed it so" if kind == "input" else "if you can read it so"
    interface = replace(interface, input_vectors=vectors["input"], output_vectors=vectors["output"])
    condition = "if you can keep the cache so" if len(ports) > 1 else condition
    return _Idea(" ".join(flags), condition, replace(options, interface=interface))


def _spell(vector: PermuteVector) -> str:
    old = letters(len(vector))
    if space := {4: "hw", 5: "dhw"}.get(len(vector)):
        to_last = orders.channels_last(len(vector))
        old = {to_last: f"nc{space}", orders.invert(to_last): f"n{space}c"}.get(vector, old)
    return f"{old}:{''.join(old[axis] for axis in vector)}"
