"""A second opinion on steps that differ: the first model's own nodes, given exactly the operands that the second's got.

Two things make that fairer. onnxruntime carries float16 on in float32, so that the first model never saw the rounded
operands. And a step of many operators, such as a fused norm or an attention head, may magnify rounding; how much
shows when the operands are rounded another way.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from layoutopt.interface import ports
from layoutopt.interface.ports import Data, Values
from layoutopt.runtimes.reference import RunError
from layoutopt.verification.judging.closeness import Closeness, judge
from layoutopt.verification.judging.tolerance import Tolerance
from layoutopt.verification.judging.twins import Twin
from layoutopt.verification.running.program import Program
from layoutopt.verification.running.runner import Runner

_NUDGES = {"float64": 2**-50, "float32": 2**-21, "float16": 2**-10, "bfloat16": 2**-7}
_NUDGED_RUNS = 3


class Sway:
    def __init__(self, program: Program, names: Sequence[str], operands: Values, feeds: Values) -> None:
        read = program.read_by(program.upstream(names, stop=operands))
        forced = {name: value for name, value in operands.items() if name in read and name in program.positions}
        session, rng = Runner(program, names, forced), np.random.default_rng(0)
        self._plain, self._nudged = session.run(feeds), []
        given = {name: value for name, value in (feeds | forced).items() if name in read}
        with suppress(RunError):  # a nudged parameter may be refused
            for _ in range(_NUDGED_RUNS):
                self._nudged.append(session.run(feeds | {name: _nudged(value, rng) for name, value in given.items()}))

    def judge(self, twin: Twin, got: Data, tolerance: Tolerance) -> Closeness:
        plain, sway = self._plain[twin.original], None
        want, found = twin.aligned(plain, got)
        if isinstance(want, np.ndarray) and ports.is_float(want.dtype):
            others = [run[twin.original] for run in self._nudged if run[twin.original].shape == plain.shape]
            sway = np.zeros(want.shape)
            for other in others:
                moves = np.abs(twin.aligned(other, got)[0].astype(np.float64) - want.astype(np.float64))
                sway = np.maximum(sway, np.nan_to_num(moves, posinf=0))
        return judge(want, found, tolerance, sway)


def _nudged(value: Data, rng: np.random.Generator) -> Data:
    """Whole numbers stay, as they are exact, and may be masks or coordinates."""
    if not isinstance(value, np.ndarray) or value.dtype.name not in _NUDGES:
        return value
    wide = value.astype(np.float64)
    factors = 1 + _NUDGES[value.dtype.name] * rng.choice([-1, 1], value.shape) * (wide != np.round(wide))
    return np.asarray(wide * factors).astype(value.dtype)
