"""Finds the parts that lose the most for their cycles, and raises those until the goal is reached.

The number of trials is fixed, so the time grows only with the model. They go to the groups that lose the most.
"""

import heapq
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

import onnx

from layoutopt.algebra.sizes import sample
from layoutopt.graph.model import Node, Value
from layoutopt.quantising import writing
from layoutopt.quantising.calibrated import Calibrated
from layoutopt.quantising.judging import Judge, Verdict
from layoutopt.quantising.roles import NORMS
from layoutopt.quantising.writing import FLOAT, Part, Widths

log = logging.getLogger(__name__)
_TRIALS, _LEAST_SHARE, _MOSTLY_WIDE = 56, 0.01, 0.45
_ISLAND = 4
"""A few nodes in float cost so many times their own cycles, for the conversions at their edges."""
_WIDER = {4: 8, 8: 16, 16: FLOAT}
_TIME = {8: 0.25, 16: 0.5, FLOAT: 1.0}
"""Roughly, over the time in float. Weights of 16 bits take as long as floats."""


class Step(NamedTuple):
    part: Part
    bits: int


class Search:
    def __init__(self, model: Calibrated, start: Widths, judge: Judge, cost: Callable[[Node], float]) -> None:
        self.model, self._start, self._judge = model, start, judge
        self._costs = {node: cost(node) for node in model.roles.nodes}
        self.tried: dict[int, Verdict] = {}
        """On the CPU, by the number of steps taken."""

    def widths(self, steps: int) -> Widths:
        return {**self._start, **dict(self.steps[:steps] if steps else ())}

    def verdict(self, steps: int) -> Verdict:
        if steps not in self.tried:
            log.info("judging the model with %d parts raised", steps)
            self.tried[steps] = self._run(writing.quantised(self.model, self.widths(steps)), len(self._judge.trials))
        return self.tried[steps]

    def fewest_steps(self, goal: float, least: int = 0) -> int:
        """That reach it. All of them leave the model in float."""
        if self.verdict(least).score >= goal:
            return least
        most = len(self.steps)
        while most - least > max(1, least // 16):
            middle = min((least + most) // 2, 4 * least + 8)  # a few steps usually do
            least, most = (least, middle) if self.verdict(middle).score >= goal else (middle, most)
        return most

    def without_a_mixture(self, steps: int) -> Widths | None:
        """16 bits for all activations, if those steps raise most of them: it needs no conversions."""
        narrow = [part for part, bits in self._start.items() if bits == 8]
        wide = {part: 16 for part in narrow if isinstance(part, Value) or part.is_a(*NORMS)}
        return {**self._start, **wide} if wide and steps and self.share_of_float(steps) > _MOSTLY_WIDE else None

    def share_of_float(self, steps: int) -> float:
        """A rough estimate of the time."""
        widths = self.widths(steps)
        levels = writing.levels_of(self.model, widths)
        times = (cost * (1 if widths.get(node) == 16 else _TIME[levels[node]]) for node, cost in self._costs.items())
        return sum(times) / max(sum(self._costs.values()), 1)

    @cached_property
    def steps(self) -> list[Step]:
        """The most noise per cycle first. A step leaves a 256th of the noise for each 4 bits."""
        costs = defaultdict[Part, float](lambda: 1 + sum(self._costs.values()) / 1e4)  # a change of width takes time
        for node in self.model.roles.slots:
            for part in set[Part]([node, *self.model.roles.tensors(node)]):
                costs[part] += self._costs[node]
        ranked: list[tuple[float, int, int, Step]] = []
        for part, noise in self._noises():
            bits = self._start[part]
            while bits < FLOAT:
                price = costs[part] * (_ISLAND if _WIDER[bits] == FLOAT else 1)
                ranked.append((-noise / price, _WIDER[bits], len(ranked), Step(part, _WIDER[bits])))
                noise, bits = noise / 4 ** (_WIDER[bits] - bits - 1), _WIDER[bits]
        return [step for *_, step in sorted(ranked)]

    def _noises(self) -> Iterator[tuple[Part, float]]:
        """At the outputs. A group's is shared out by what each of its parts loses on the spot."""
        own = {part: self._own_noise(part) for part, bits in self._start.items() if bits < FLOAT}
        kinds, numbers = defaultdict[object, list[Part]](list), count(1)
        for part in own:
            maker = part.producer if isinstance(part, Value) and not part.is_constant else None
            kinds[
                part in self.model.roles.layers, isinstance(part, Node), self._start[part], maker and maker.op_type
            ].append(part)
        groups: list[tuple[float, int, list[Part]]] = []
        singles: list[tuple[float, int, list[Part]]] = []

        def measure(parts: list[Part]) -> int:
            log.info("finding what loses the most, trial %d of %d", number := next(numbers), _TRIALS)
            noise = self._run(writing.simulated(self.model, self._start, dict.fromkeys(parts)), 1).noise
            heapq.heappush(groups if parts[1:] else singles, (-noise, number, parts))
            return number

        trials = max(map(measure, kinds.values()), default=0)
        total = sum(noise for noise, *_ in groups + singles)
        while groups and trials < _TRIALS and groups[0][0] < _LEAST_SHARE * total:
            *_, parts = heapq.heappop(groups)
            trials = max(map(measure, (parts[: len(parts) // 2], parts[len(parts) // 2 :])))
        for noise, _, parts in groups + singles:
            whole = sum(own[part] for part in parts)
            yield from ((part, -noise * own[part] / whole) for part in parts)

    def _own_noise(self, part: Part) -> float:
        if isinstance(part, Node):
            return math.prod(map(sample, part.operand(1).shape or ()))
        return self.model.spreads[part].noise_at(self.model.grid(part, self._start[part])) + 1e-30

    def _run(self, model: onnx.ModelProto, trials: int) -> Verdict:
        session = self.model.store.session(model)
        return self._judge([session.run(trial.feeds) for trial in self._judge.trials[:trials]])
