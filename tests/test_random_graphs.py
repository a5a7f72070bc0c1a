import pytest
from kit import TARGETS, assert_stable, optimise
from random_graphs import RandomGraph

import layoutopt
from layoutopt.targets.forms import LAWS

pytestmark = pytest.mark.one_in(4)
REWRITTEN = {law.form.name for law in LAWS if not law.form.is_required}


def cost(figures):
    return figures.net_bytes + 1024 * figures.net_transposes


@pytest.mark.parametrize("seed", range(48))
def test_a_random_graph_comes_through_right_and_no_dearer(seed):
    model, target = RandomGraph(seed).build(4 + seed % 13), TARGETS[seed % 4]
    optimise(model, target=target)
    assert_stable(model, target=target)
    # The forms of qnn pay for cycles with Transposes, and its wrappers are there to be cancelled.
    plain = layoutopt.Target.load("nhwc", inline=True) if target == "qnn" else target
    report = layoutopt.optimize(model, target=plain, verify=False).report
    assert cost(report.after) <= cost(report.before)


@pytest.mark.parametrize("seed", range(300, 316))
def test_the_forward_pass_is_right_and_never_beats_the_optimum(seed):
    model = RandomGraph(seed).build(9)
    optimise(model, target="nchw", strategy="forward")
    forward, best = (
        layoutopt.optimize(model, target="nchw", strategy=s, verify=False).report for s in ("forward", "optimal")
    )
    assert cost(best.after) <= cost(forward.after) <= cost(forward.before)
    assert not forward.optimal


@pytest.mark.parametrize("seed", range(400, 416))
def test_a_random_graph_is_right_at_sizes_of_0_and_1_and_with_its_names_untied(seed):
    report = layoutopt.optimize(RandomGraph(seed, symbolic=True).build(8), target=TARGETS[seed % 4]).report
    assert report.verification.agree and report.verification.edge_trials


@pytest.mark.parametrize("seed", range(360, 376))
def test_the_verifier_accepts_every_tensor_of_a_random_result(seed):
    result = layoutopt.optimize(RandomGraph(seed).build(12), target=TARGETS[seed % 4], deep=True)
    assert result.report.verification.agree


@pytest.mark.parametrize("seed", range(40))
def test_examples_of_rewrites_in_a_row_and_among_random_nodes_come_through_right(seed):
    model = RandomGraph(seed, opset=18, symbolic=False).with_examples(3).build(4)
    optimise(
        model, target=layoutopt.Target.load(TARGETS[seed % 4], forms=dict.fromkeys(REWRITTEN, True)), tolerance=1e-3
    )
