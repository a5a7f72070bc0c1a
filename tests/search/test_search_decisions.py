"""Which attempt comes next, and what counts as a win on a noisy machine."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from layoutopt.pipeline import Options
from layoutopt.runtimes.kinds.onnxruntime import offload_in
from layoutopt.search import margins
from layoutopt.search.agreement import values_agree
from layoutopt.search.contestants import Climb, Contestant
from layoutopt.targets.target import UNCHANGED, Target

A, B, C = "conv_1x1", "gemm", "weight_first"


def climb_with(costs, is_thorough):
    """`costs` are by the set of families that are on. Gives the best set, and all that were tried."""
    climb = Climb(Options(UNCHANGED), [Target(forms={A: True, B: False, C: False})], is_thorough=is_thorough)
    best, tried = None, []
    for attempt in climb.attempts(lambda best: {}):
        on = frozenset(filter(attempt.options.target.uses, (A, B, C)))
        tried.append(on)
        if best is None or costs(on) < costs(best):
            best = on
            climb.won(
                Contestant(attempt, SimpleNamespace(offered={A, B, C}, forms=Counter(on), sites={})), is_ahead=True
            )
        else:
            climb.lost(costs(on) / costs(best))
    return best, tried


def test_switches_add_up_with_one_attempt_each():
    best, tried = climb_with(lambda on: 10 + (A in on) - (B in on) - (C in on), is_thorough=True)
    assert best == {B, C} and len(tried) == 4


@pytest.mark.parametrize(("is_thorough", "expected"), [(True, {A, B, C}), (False, {A, C})])
def test_with_exact_costs_a_near_miss_is_tried_beside_a_later_win(is_thorough, expected):
    costs = {(A,): 100, (A, B): 105, (A, C): 90, (A, B, C): 50}
    assert climb_with(lambda on: costs.get(tuple(sorted(on)), 200), is_thorough)[0] == expected


@pytest.mark.parametrize(("ratio", "least", "most"), [(1.08, 0, 0), (1, 0, 2), (0.85, 190, 200)])
def test_noise_seldom_wins_and_a_real_gain_does(ratio, least, most):
    rng = random.Random(0)

    def rounds(cost):
        return [cost * (1 + rng.expovariate(20)) for _ in range(21)]

    assert least <= sum(margins.wins(rounds(ratio), rounds(1)) for _ in range(200)) <= most


def test_values_agree_across_types_but_not_across_layouts():
    image, label = np.arange(12, dtype=np.float32).reshape(3, 4), np.array(7)
    assert values_agree([image, label], [image + 1e-3, np.array([[7]], np.int32)], 1e-3)
    for got in (
        [image + 0.1, label],
        [image.reshape(4, 3), label],
        [image, label + 1],
        [image * np.nan, label],
        [image],
    ):
        assert not values_agree([image, label], got, 1e-3)


def test_a_provider_is_interrupted_by_the_cpu():
    providers = ["NPU", "NPU", "CPUExecutionProvider", "NPU"]
    profile = [{"name": "load"}, *({"name": index, "args": {"provider": p}} for index, p in enumerate(providers))]
    assert offload_in(profile)[:2] == (1, 2)
