"""Compares two models tensor by tensor, in batches of bounded memory.

Wherever the layout is known, the second model's nodes are fed the first model's values. Rounding then cannot build up
or flip a later decision, so each step can be held to a tight tolerance, and the first that fails is the one at fault.
"""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx

from layoutopt.interface.ports import Extents, Values
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.feeds.trials import Trial
from layoutopt.verification.judging import leeway
from layoutopt.verification.judging.closeness import Tolerance, blindness
from layoutopt.verification.judging.pair import Pair
from layoutopt.verification.judging.twins import Twin, guessed_twins, has_marks, marked_twins
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.runner import Runner, shapes_at

log = logging.getLogger(__name__)

BATCH_BYTES = 2**28
_STRICTER = 0.1  # of the float32 tolerance


@dataclass(frozen=True)
class Finding:
    """`is_telling`: the tensor moves with the input, so that its agreeing means something."""

    twin: Twin
    problem: str | None
    is_telling: bool
    is_near_tie: bool = False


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

    def compare(self, trial: Trial, failing: Iterable[str]) -> list[Finding]:
        """All steps, in the second model's order. `failing` are the outputs that differed when the models ran whole."""
        log.info("comparing %d tensors step by step", len(self._twins))
        pair, feeds = self._pair, trial.draw.feeds()
        sizes = {
            name: math.prod(shape) * np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self._elements[name])).itemsize
            for name, shape in shapes_at(pair.a, self._elements, feeds).items()
        }
        shapes = shapes_at(pair.b, self._b_elements, pair.feeds_for_b(feeds))
        twins = self._twins if self.trusts_names else list(self._with_layouts_found(feeds, sizes))
        forcible = {twin.name: twin for twin in twins if self._can_force(twin, shapes, sizes)}
        tolerances = leeway.tolerances(pair.b, self._b_elements, exact=forcible)
        strict = any(map(self._is_smooth, failing))
        steps: list[Finding] = []
        for batch in _batches(twins, sizes):
            steps += self._compare_batch(batch, trial, forcible, shapes, tolerances, strict)
        return steps

    def _is_smooth(self, output: str) -> bool:
        """Rounding seldom moves a float32 output with nothing coarser before it, so its steps are held tighter."""
        is_float32 = self._elements.get(output) == onnx.TensorProto.FLOAT
        return is_float32 and self._accumulated.get(output) == Tolerance()

    def _can_force(self, twin: Twin, shapes: Mapping[str, Extents], sizes: Mapping[str, int]) -> bool:
        is_computed = twin.name in self._pair.b.positions and twin.name in shapes and twin.original in sizes
        is_placed = twin.vector is not None and not twin.is_pinned
        return is_computed and is_placed and self._elements[twin.original] == self._b_elements[twin.name]

    def _with_layouts_found(self, feeds: Values, sizes: Mapping[str, int]) -> Iterator[Twin]:
        """Without marks, only the values tell in which layout a tensor is."""
        pair = self._pair
        for batch in _batches(self._twins, sizes):
            want = Runner(pair.a, [twin.original for twin in batch]).run(feeds)
            got = Runner(pair.b, [twin.name for twin in batch]).run(pair.feeds_for_b(feeds))
            for twin in batch:
                values = want[twin.original], got[twin.name], self._accumulated.get(twin.name, Tolerance())
                yield twin.with_layout_found(*values) if twin.vector is None else twin

    def _compare_batch(
        self,
        batch: list[Twin],
        trial: Trial,
        forcible: Mapping[str, Twin],
        shapes: Mapping[str, Extents],
        tolerances: Mapping[str, Tolerance],
        strict: bool,
    ) -> Iterator[Finding]:
        pair, feeds = self._pair, trial.draw.feeds()
        names = [twin.name for twin in batch]
        read = [forcible[name] for name in sorted(pair.b.read_by(pair.b.upstream(names, forcible))) if name in forcible]
        wanted = [twin.original for twin in [*batch, *read]]
        wanted += [terms for twin in batch if (terms := leeway.summed_tensor(pair.a, twin.original))]
        wanted += [n for twin in batch if (node := leeway.chooser(pair.a, twin.original)) for n in _chosen(node)]
        want, telling = self._reference(wanted, feeds, trial.other_feeds() if self._asks_what_moves else None)
        forced = {twin.name: twin.arrange(want[twin.original], shapes[twin.name]) for twin in read}
        names += [node.input[0] for twin in batch if (node := leeway.chooser(pair.b, twin.name))]
        got = Runner(pair.b, names, forced).run(pair.feeds_for_b(feeds))
        for twin in batch:
            tolerance = tolerances.get(twin.name, Tolerance())
            if strict and twin.name not in pair.a.outputs and self._elements[twin.original] == onnx.TensorProto.FLOAT:
                tolerance = replace(tolerance, factor=_STRICTER)
            problem = self._problem(twin, want, got, tolerance)
            is_near_tie = bool(problem) and self._is_near_tie(twin, want, got, tolerances)
            yield Finding(twin, None if is_near_tie else problem, twin.original in telling, is_near_tie)

    def _reference(self, names: list[str], feeds: Values, other_feeds: Values | None) -> tuple[Values, set[str]]:
        session = Runner(self._pair.a, names)
        values, others = session.run(feeds), []
        with suppress(RunError):  # then the values have to speak for themselves
            others = [] if other_feeds is None else [session.run(other_feeds)]
        return values, {name for name in values if not blindness([values[name]], [other[name] for other in others])}

    def _problem(self, twin: Twin, want: Values, got: Values, tolerance: Tolerance) -> str | None:
        a, values = self._pair.a, (want[twin.original], got[twin.name])
        problem = twin.judge(*values, tolerance).problem
        if problem and (terms := leeway.summed_tensor(a, twin.original)):
            noise = leeway.noise_of_sum(a, twin.original, want[terms], want[twin.original])
            problem = twin.judge(*values, replace(tolerance, noise=noise)).problem
        if problem and self._pair.tolerance.is_given:
            problem = twin.judge(*values, self._pair.tolerance).problem
        return problem

    def _is_near_tie(self, twin: Twin, want: Values, got: Values, tolerances: Mapping[str, Tolerance]) -> bool:
        ours, theirs = leeway.chooser(self._pair.a, twin.original), leeway.chooser(self._pair.b, twin.name)
        if not ours or not theirs or twin.vector is None:
            return False
        scores, indices = (want[name] for name in _chosen(ours))
        expected = twin.arrange(want[twin.original], got[twin.name].shape)
        if expected.shape != got[twin.name].shape or not np.array_equal(want[twin.original].ravel(), indices.ravel()):
            return False
        places = twin.arrange(np.arange(indices.size).reshape(want[twin.original].shape)).ravel()
        chosen = got[twin.name].ravel()[np.argsort(places)].astype(indices.dtype).reshape(indices.shape)
        tolerance = tolerances.get(theirs.input[0], Tolerance())
        return leeway.is_near_tie(ours, (scores, got[theirs.input[0]]), indices, chosen, tolerance)


def _chosen(node: onnx.NodeProto) -> tuple[str, str]:
    """The scores and the indices."""
    return node.input[0], node.output[-1]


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
