import pytest
from conformance import cases, reversed_axes, runs, transposed, transposes_left, with_constant_parameters

from layoutopt.rules.registry import RULES


def channels_last(rank):
    return (0, *range(2, rank), 1) if rank > 2 else (1, 0)


WAYS = {
    "reversed, parameters at run time": (lambda case: transposed(case, reversed_axes), "nchw"),
    "rotated, constant parameters": (lambda case: transposed(with_constant_parameters(case), channels_last), "onnx"),
    "rotated, for channels-last hardware": (lambda case: transposed(case, channels_last), "nhwc"),
}


@pytest.mark.parametrize("way", WAYS)
def test_no_case_of_the_onnx_suite_comes_out_wrong(way):
    wrap, target = WAYS[way]
    wrapped, wrong = list(filter(None, map(wrap, cases()))), {}
    for case in wrapped:
        try:
            transposes_left(case, target)
        except Exception as error:
            if runs(case):  # onnxruntime refuses a few parameters as constants that it takes at run time
                wrong[case.name] = f"{type(error).__name__}: {error}"[:300]
    assert len(wrapped) > 500
    assert not wrong


def test_pointwise_cases_lose_all_their_transposes():
    pointwise = [case for case in cases() if case.operator in RULES and RULES[case.operator].family == "pointwise"]
    alike = [
        case for case in pointwise if len({getattr(data, "ndim", 0) for data in case.feeds.values()} - {0, 1}) == 1
    ]
    wrapped = [transposed(case, reversed_axes) for case in alike if "training" not in case.name]
    assert len(wrapped) > 100
    assert [case.name for case in wrapped if case and transposes_left(case)] == []
