"""Compares two models tensor by tensor, in batches of bounded memory.

Wherever the layout is known, the second model's nodes are fed the first model's values. Rounding then cannot build up
or flip a later decision, so each step can be held to a tight tolerance, and the first that fails is the one at fault.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import onnx

from layoutopt.interface import ports
from layoutopt.interface.ports import Extents, Values
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds.trials import Trial
from layoutopt.verification.judging import choices, leeway
from layoutopt.verification.judging.closeness import Closeness, blindness, judge
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.sway import Sway
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.judging.twins import Twin, guessed_twins, has_marks, marked_twins
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.replay import replay
from layoutopt.verification.running.runner import Runner, shapes_at

log = logging.getLogger(__name__)

BATCH_BYTES = 2**28
_STRICTER = 0.1  # of the float32 tolerance
_FLOAT = onnx.TensorProto.FLOAT


@dataclass(frozen=True)
class TwinCheck:
    """`is_telling`: the tensor moves with the input, so that its agreeing means something."""

    twin: Twin
    problem: str | None
    is_telling: bool
    is_doubtful: bool = False


class Stepper:
    def __init__(self, pair: Pair, blind_outputs: set[str]) -> None:
        a, b = pair.a, pair.b
        self._pair = pair
        self.trusts_names = has_marks(a, b)
        self._asks_what_moves = bool(blind_outputs) or not self.trusts_names
        self._elements = Runner(a, _live(a)).elements
        self._b_elements = Runner(b, _live(b)).elements
        self._accumulated = leeway.tolerances(b, self._b_elements, exact=())
        vectors = pair.settings.interface.output_vectors
        found = marked_twins(a, b, vectors) if self.trusts_names else guessed_twins(a, b, blind_outputs - set(vectors))
        twins = {t.name: t for t in found if t.original in self._elements and t.name in self._b_elements}
        twins |= {name: pair.output_twin(name) for name in a.outputs}
        self._twins = sorted(twins.values(), key=lambda twin: b.positions.get(twin.name, -1))

    def compare(self, trial: Trial, failing: Iterable[str]) -> list[TwinCheck]:
        """All steps, in the second model's order. `failing` are the outputs that differed when the models ran whole."""
        log.info("comparing %d tensors step by step", len(self._twins))
        pair, feeds = self._pair, trial.draw.feeds()
        sizes = {
            name: math.prod(shape) * ports.numpy_type(self._elements[name]).itemsize
            for name, shape in shapes_at(pair.a, self._elements, feeds).items()
        }
        shapes = shapes_at(pair.b, self._b_elements, pair.feeds_for_b(feeds))
        twins = self._twins if self.trusts_names else list(self._with_layouts_found(feeds, sizes))
        forcible = {twin.name: twin for twin in twins if self._can_force(twin, shapes, sizes)}
        tolerances = leeway.tolerances(pair.b, self._b_elements, exact=forcible)
        if any(map(self._is_smooth, failing)):
            inner = (t.name for t in twins if self._elements.get(t.original) == _FLOAT and t.name not in pair.a.outputs)
            tolerances |= {name: replace(tolerances.get(name, Tolerance()), factor=_STRICTER) for name in inner}
        batches = list(_batches(twins, sizes))
        operands = [_operands(pair.b, batch, forcible) for batch in batches]
        stages = [self._wanted(batch, read) for batch, read in zip(batches, operands, strict=True)]
        references = self._references(stages, feeds, trial.other_feeds() if self._asks_what_moves else None)
        checks: list[TwinCheck] = []
        for batch, read, (want, telling) in zip(batches, operands, references, strict=True):
            forced = {twin.name: twin.arrange(want[twin.original], shapes[twin.name]) for twin in read}
            scores = [node.input[0] for twin in batch if (node := choices.chooser(pair.b, twin.name))]
            got = Runner(pair.b, [*(twin.name for twin in batch), *scores], forced).run(pair.feeds_for_b(feeds))
            judged = {twin: self._judge(twin, want, got, tolerances) for twin in batch}
            if differing := [twin for twin in batch if judged[twin].problem]:
                given = {twin.original: want[twin.original] for twin in read}
                sway = Sway(pair.a, [twin.original for twin in differing], given, feeds)
                second = {t: sway.judge(t, got[t.name], tolerances.get(t.name, Tolerance())) for t in differing}
                judged |= {twin: closeness for twin, closeness in second.items() if not closeness.problem}
            checks += [TwinCheck(t, c.problem, t.original in telling, c.is_doubtful) for t, c in judged.items()]
        return checks

    def _is_smooth(self, output: str) -> bool:
        """Rounding seldom moves a float32 output with nothing coarser before it, so its steps are held tighter."""
        is_float32 = self._elements.get(output) == _FLOAT
        return is_float32 and self._accumulated.get(output) == Tolerance()

    def _can_force(self, twin: Twin, shapes: Mapping[str, Extents], sizes: Mapping[str, int]) -> bool:
        is_computed = twin.name in self._pair.b.positions and twin.name in shapes and twin.original in sizes
        is_placed = twin.vector is not None and not twin.is_pinned
        return is_computed and is_placed and self._elements[twin.original] == self._b_elements[twin.name]

    def _with_layouts_found(self, feeds: Values, sizes: Mapping[str, int]) -> Iterator[Twin]:
        """Without marks, only the values tell in which layout a tensor is."""
        pair, batches = self._pair, list(_batches(self._twins, sizes))
        ours = replay(pair.a, feeds, [[twin.original for twin in batch] for batch in batches], self._elements)
        theirs = replay(
            pair.b, pair.feeds_for_b(feeds), [[twin.name for twin in batch] for batch in batches], self._b_elements
        )
        for batch, want, got in zip(batches, ours, theirs, strict=True):
            for twin in batch:
                values = want[twin.original], got[twin.name], self._accumulated.get(twin.name, Tolerance())
                yield twin.with_layout_found(*values) if twin.vector is None else twin

    def _wanted(self, batch: list[Twin], operands: list[Twin]) -> list[str]:
        """Of the first model, to judge a batch."""
        a = self._pair.a
        wanted = [twin.original for twin in [*batch, *operands]]
        wanted += [terms for twin in batch if (terms := leeway.summed_tensor(a, twin.original))]
        return wanted + [
            n for twin in batch if (node := choices.chooser(a, twin.original)) for n in choices.chosen(node)
        ]

    def _references(
        self, stages: list[list[str]], feeds: Values, other_feeds: Values | None
    ) -> Iterator[tuple[Values, set[str]]]:
        """The first model's values, and the names of those that would show a mistake."""
        other_runs = iter(()) if other_feeds is None else replay(self._pair.a, other_feeds, stages, self._elements)
        for names, values in zip(stages, replay(self._pair.a, feeds, stages, self._elements), strict=True):
            others = []
            with suppress(RunError):  # then the values have to speak for themselves
                others = list(islice(other_runs, 1))
            asked = names if self._asks_what_moves else ()
            yield values, {name for name in asked if not blindness([values[name]], [other[name] for other in others])}

    def _judge(self, twin: Twin, want: Values, got: Values, tolerances: Mapping[str, Tolerance]) -> Closeness:
        pair, values = self._pair, twin.aligned(want[twin.original], got[twin.name])
        tolerance = tolerances.get(twin.name, Tolerance())
        closeness = judge(*values, tolerance)
        if closeness.problem and (terms := leeway.summed_tensor(pair.a, twin.original)):
            noise = leeway.noise_of_sum(pair.a, twin.original, want[terms], want[twin.original])
            closeness = judge(*values, replace(tolerance, noise=noise))
        if closeness.problem and pair.tolerance.is_given:
            closeness = judge(*values, pair.tolerance)
        return (
            Closeness() if closeness.problem and choices.is_near_tie(pair, twin, want, got, tolerances) else closeness
        )


def _operands(program: Program, batch: list[Twin], forcible: Mapping[str, Twin]) -> list[Twin]:
    read = program.read_by(program.upstream((twin.name for twin in batch), forcible))
    return [forcible[name] for name in sorted(read) if name in forcible]


def _live(program: Program) -> list[str]:
    """The outputs, and the inputs and computed tensors that they depend on."""
    read = program.read_by(program.upstream(program.outputs))
    return [*(name for name in [*program.inputs, *program.positions] if name in read), *program.outputs]


def _batches(twins: list[Twin], sizes: Mapping[str, int]) -> Iterator[list[Twin]]:
    batch: list[Twin] = []
    total = 0
    for twin in twins:
        size = sizes.get(twin.original, 0)
        if batch and total + size > BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(twin)
        total += size
    if batch:
        yield batch
