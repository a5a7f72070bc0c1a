"""What a chip computes, and what its compiler reports."""

import numpy as np
import pytest
from kit import parse

from layoutopt.chips.finding import find_runtime
from layoutopt.chips.qualcomm import reports
from layoutopt.runtimes.computing import compute
from layoutopt.runtimes.noise import snr


def test_the_emulator_computes_in_the_chips_numbers():
    pytest.importorskip("onnxruntime_qnn")
    model = parse("(float[1,8] x) => (float[1,8] y) { y = Mul(x, x) }")
    feeds = [{"x": np.full((1, 8), value, np.float32)} for value in (3, 1000)]
    runtime = find_runtime("qnn:v73")
    found = compute(model, runtime, feeds, with_cost=True)
    assert [y[0, 0] for (y,) in found.outputs] == pytest.approx([9, runtime.floats.largest])
    assert found.cost > 0 and found.offload == (0, 1, 0)


def test_the_weakest_output_counts_and_a_mask_does_not():
    want = [np.array([1.0, -3e38]), np.array([1.0])]
    assert snr(want, [np.array([1.001, -65504]), np.array([1.1])]) == 20
    assert snr(want, [np.array([1.0, 0]), np.array([np.nan])]) < 0


def test_an_estimate_that_wraps_around_is_put_right_and_marked_as_doubtful():
    lines = ["Message,Time,Event Identifier", "FINALIZE,0,", f"BACKEND,18446744072613935104,{reports.CYCLES}"]
    assert reports.reports_in(lines) == [{reports.CYCLES: 3_199_350_784, reports.UNCOSTED: 1}]


def test_a_chips_provider_and_target_are_found_from_its_folder():
    assert find_runtime("onnxruntime:QNN").targets == ("qnn",)
    assert find_runtime("onnxruntime").targets == ("onnx", "nchw", "qnn")
