"""What would leave fewer Transposes. Each figure comes from solving again."""

import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from layoutopt import pipeline
from layoutopt.algebra import orders
from layoutopt.algebra.orders import PermuteVector
from layoutopt.errors import LayoutoptError
from layoutopt.files import Source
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


def find_hints(source: Source, options: Options, outcome: Outcome, attempts: int | None = None) -> list[Hint]:
    """The best first. `attempts` bounds how often the model is solved again; the most promising ideas go first."""
    hints, now = [], outcome.after.net_bytes
    for idea in list(_ideas(options, outcome))[:attempts] if now else ():
        with suppress(LayoutoptError):
            left = pipeline.run(source, idea.options).after
            hints.append(Hint(idea.change, idea.condition, left.net_transposes, left.net_bytes))
    return sorted((hint for hint in hints if hint.bytes < now), key=lambda hint: hint.bytes)


def _ideas(options: Options, outcome: Outcome) -> Iterator[_Idea]:
    blame: Counter[Suspect] = Counter()
    for suspect in outcome.suspects:
        blame[suspect._replace(bytes=0)] += suspect.bytes
    changes = [idea for suspect, _ in blame.most_common(MAX_SUSPECTS) if (idea := _remove(suspect, options, outcome))]
    # A target for another kind of runtime is no help, and `nhwc` and `qnn` are a kind each.
    others = [t for t in map(Target.load, ("nchw", "onnx")) if t != options.target and t.kind == options.target.kind]
    targets = [_Idea(f"--target {t.name}", f"for {t.runtime}", replace(options, target=t)) for t in others]
    if outcome.graph.functions and not options.target.channels_last:
        inlining = replace(options, target=replace(options.target, inline=True))
        changes.append(_Idea("--inline", "if the model may lose its functions", inlining))
    explains_most = 2 * blame.total() >= outcome.after.net_bytes
    yield from changes + targets if explains_most else targets + changes


def _remove(suspect: Suspect, options: Options, outcome: Outcome) -> _Idea | None:
    kind, name, vector, _ = suspect
    if vector is None:
        supposing = replace(options, rules={**options.rules, name: keeping_rank(pointwise())})
        return _Idea(f"a rule for {name}", "if it is pointwise; see layoutopt.register_rule", supposing)
    both = {value.name for value, _ in outcome.graph.main.inputs} & {
        value.name for value, _ in outcome.graph.main.outputs
    }
    if name in both:
        return None
    vectors = getattr(options.interface, f"{kind}_vectors")
    total = orders.compose(vectors.get(name, orders.identity(len(vector))), vector)
    interface = replace(options.interface, **{f"{kind}_vectors": vectors | {name: total}})
    condition = "if you can feed it so" if kind == "input" else "if you can read it so"
    return _Idea(
        f"--{kind}-layout {shlex.quote(f'{name}:{_spell(total)}')}", condition, replace(options, interface=interface)
    )


def _spell(vector: PermuteVector) -> str:
    old = letters(len(vector))
    if space := {4: "hw", 5: "dhw"}.get(len(vector)):
        to_last = orders.channels_last(len(vector))
        old = {to_last: f"nc{space}", orders.invert(to_last): f"n{space}c"}.get(vector, old)
    return f"{old}:{''.join(old[axis] for axis in vector)}"
