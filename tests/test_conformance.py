from collections import defaultdict

import kit
import onnx
import pytest
from conformance import ONE_IN, cases, reversed_axes, runs, transposed, transposes_left, with_constant_parameters
from sampling import scaled

import layoutopt
from layoutopt import Target
from layoutopt.rules.registry import RULES


def channels_last(rank):
    return (0, *range(2, rank), 1) if rank > 2 else (1, 0)


WAYS = {
    "reversed, parameters at run time": (lambda case: transposed(case, reversed_axes), "nchw"),
    "rotated, constant parameters": (lambda case: transposed(with_constant_parameters(case), channels_last), "onnx"),
    "rotated, for channels-last hardware": (lambda case: transposed(case, channels_last), "nhwc"),
}


def share_of(way):
    """A few operators have hundreds of cases, so each way takes some of each."""
    by_operator = defaultdict(list)
    for case in cases():
        by_operator[case.operator].append(case)
    start = list(WAYS).index(way)
    return [case for group in by_operator.values() for case in group[start % len(group) :: 1 + len(group) // 8]]


@pytest.mark.parametrize("way", WAYS)
def test_no_case_of_the_onnx_suite_comes_out_wrong(way):
    wrap, target = WAYS[way]
    wrapped, wrong = list(filter(None, map(wrap, share_of(way)))), {}
    for case in wrapped:
        try:
            transposes_left(case, target)
        except Exception as error:
            if runs(case):  # onnxruntime refuses a few parameters as constants that it takes at run time
                wrong[case.name] = f"{type(error).__name__}: {error}"[:300]
    assert len(wrapped) > scaled(250, ONE_IN)
    assert not wrong


def test_pointwise_cases_lose_all_their_transposes():
    pointwise = [case for case in cases() if case.operator in RULES and RULES[case.operator].family == "pointwise"]
    alike = [
        case for case in pointwise if len({getattr(data, "ndim", 0) for data in case.feeds.values()} - {0, 1}) == 1
    ]
    wrapped = [transposed(case, reversed_axes) for case in alike if "training" not in case.name]
    any_prelu = Target.load("nchw", forms={"channels_last_prelu": True})
    assert len(wrapped) > scaled(100, ONE_IN)
    assert [case.name for case in wrapped if case and transposes_left(case, any_prelu)] == []


def without_its_operator(case):
    return Target.load("nchw", forbidden=[case.operator])


LIMITS = {
    "its operator forbidden": without_its_operator,
    "qnn": lambda case: "qnn",
    "opset 17 at most": lambda case: Target.load("nchw", max_opset=17),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_no_case_of_the_onnx_suite_is_lowered_wrongly(limit):
    lowered, wrong = 0, {}
    for case in filter(runs, (with_constant_parameters(case) for case in cases() if case.operator)):
        if case.model.graph.node[0].domain:
            continue
        try:
            result = layoutopt.optimize(case.model, target=LIMITS[limit](case), verify=False)
            onnx.checker.check_model(result.model)
            case._replace(atol=max(case.atol, 1e-5)).check(kit.run(result.model, case.feeds))
            lowered += bool(result.report.forms)
        except Exception as error:
            wrong[case.name] = f"{type(error).__name__}: {error}"[:300]
    assert not wrong
    assert lowered > scaled(50, ONE_IN)
