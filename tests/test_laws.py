"""Every law, on its examples and on mutants of them: each is either left alone or gives the same values."""

from dataclasses import replace
from itertools import product

import examples
import numpy as np
import onnx
import pytest
from kit import assert_same, draw_feeds, operators, session
from sampling import is_drawn, scaled

import layoutopt
from layoutopt import pipeline
from layoutopt.engine import Stage
from layoutopt.files import Source
from layoutopt.graph.writing import write
from layoutopt.passes import rewriting
from layoutopt.passes.runner import Fact, Options, Work
from layoutopt.passes.wrappers import wrap
from layoutopt.targets.forms import LAWS

CASES = [
    pytest.param(law, text, id=f"{law.build.__name__}-{number}")
    for law in LAWS
    for number, text in enumerate(law.examples)
]
WITH_ALTERNATIVES = [pytest.param(law, id=law.build.__name__) for law in LAWS if law.over]
HEAVY = ("Conv", "ConvTranspose", "MatMul", "Gemm")


def rewritten(model, law, target, monkeypatch):
    """By this law alone, and those that the target's limits need after it. None if it is left alone."""
    monkeypatch.setattr(rewriting, "LAWS", [law, *(each for each in LAWS if each.form.is_required and each is not law)])
    options, applied = Options(target), []
    work = Work(pipeline.read_graph(Source(model), options), options)
    commit = rewriting.Change.commit
    with monkeypatch.context() as patch:
        patch.setattr(rewriting.Change, "commit", lambda change: (applied.append(change.law.build), commit(change)))
        if law.stage in (Stage.FINISH, Stage.LIMIT, Stage.SPELL) and pipeline.Pass(wrap)(work):
            pipeline.Pass(pipeline.choose_layouts)(work)
        rewriting.rewrites(law.stage)(work)
    if law.build not in applied:
        return None
    pipeline.Pass(pipeline.finish_calls)(work)
    work.establish(Fact.ALL)
    return write(work.graph).to_model()


def runs_of(example):
    """The model, feeds and outputs, at several sizes if it has symbolic ones. No runs if it is invalid."""
    try:
        model = example.model()
        old = session(model)
    except Exception:
        return None, []
    runs = []
    for size in {example.settings.get("N", 3), 1, 5} if "N" in example.settings else {3}:
        feeds = draw_feeds(model, size)
        try:
            runs.append((feeds, old.run(None, feeds)))
        except Exception:
            continue
    return model, runs


def assert_right(result, runs):
    onnx.checker.check_model(result)
    new = session(result)
    for feeds, outputs in runs:
        is_half = any(each.dtype == np.float16 for each in feeds.values())
        assert_same(new.run(None, feeds), outputs, 2e-2 if is_half else 1e-4)


def test_every_rewrite_has_an_example():
    assert [law.build.__name__ for law in LAWS if not law.examples] == []


@pytest.mark.parametrize(("law", "text"), CASES)
def test_an_example_fires_and_gives_the_same_values(law, text, monkeypatch):
    example = examples.read(text)
    model, target = example.model(), example.target(law)
    assert layoutopt.optimize(model, target=target, deep=True).report.verified
    result = rewritten(model, law, target, monkeypatch)
    assert result is not None
    assert_right(result, runs_of(example)[1])


@pytest.mark.parametrize("law", WITH_ALTERNATIVES)
def test_every_alternative_gives_the_same_values_on_examples_and_mutants(law, monkeypatch):
    fired = set()
    for alternative, text in product(law.over, law.examples):
        example, alone = examples.read(text), replace(law, over=[alternative])
        mutants = (mutant for what, mutant in examples.mutants(example) if is_drawn(f"{alternative} {what}", 16))
        for model, runs in map(runs_of, [example, *mutants]):
            if runs and (result := rewritten(model, alone, example.target(law), monkeypatch)):
                assert_right(result, runs)
                fired.add(alternative)
    assert len(fired) > 1


@pytest.mark.parametrize(("law", "text"), CASES)
def test_a_mutant_is_left_alone_or_gives_the_same_values(law, text, monkeypatch):
    example, valid, least = examples.read(text), 0, scaled(6, 2)
    target = example.target(law)
    most_work = heavy_nodes(rewritten(example.model(), law, target, monkeypatch))
    for what, mutant in examples.mutants(example):
        if valid >= least and not is_drawn(f"{text} {what}", 16):
            continue
        model, runs = runs_of(mutant)
        valid += bool(runs)
        try:
            if runs and (result := rewritten(model, law, target, monkeypatch)):
                assert_right(result, runs)
                is_read_twice = what.endswith(("as an output", "second reader"))
                assert not is_read_twice or heavy_nodes(result) <= max(most_work, heavy_nodes(model)), (
                    "work is repeated"
                )
        except Exception as error:
            raise AssertionError(f"the example with {what}") from error
    assert valid >= least


def heavy_nodes(model):
    return sum(operators(model)[op_type] for op_type in HEAVY)
