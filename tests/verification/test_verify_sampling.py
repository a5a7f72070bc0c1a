import numpy as np
import pytest
from verify_kit import floats, model

from layoutopt.errors import CannotVerifyError
from layoutopt.files.source import Source
from layoutopt.interface import Interface
from layoutopt.verification import outputs_agree, sample_run


def test_a_sample_comes_in_the_layouts_asked_for():
    source = Source(model("(float[n,3] x) => (float[n,3] y, float[n,3] z) { z = Abs(x) y = Neg(x) }"))
    feeds, (y, z) = sample_run(source, Interface({"x": (5, 3)}, {}, {"x": (1, 0)}, {"z": (1, 0)}))
    assert feeds["x"].shape == (3, 5)
    assert np.array_equal(y, -feeds["x"].T) and np.array_equal(z, abs(feeds["x"]))


def test_a_model_that_does_not_load_gives_no_sample():
    with pytest.raises(CannotVerifyError, match="cannot load"):
        sample_run(Source(model("(float[3] x) => (float[3] y) { y = vendor.Magic(x) }")), Interface())


def test_another_runtime_may_round_and_store_differently_but_no_more():
    scores, indices = floats(1, 4, 6), np.arange(5)
    assert outputs_agree([scores, indices], [scores[0].astype(float) * 1.0005, indices.astype(np.int32)])
    assert not outputs_agree([scores], [scores * 1.01])
    assert not outputs_agree([scores], [scores.reshape(1, 6, 4)])
    assert not outputs_agree([indices], [indices + 0.5])
    assert not outputs_agree([scores, indices], [scores])
