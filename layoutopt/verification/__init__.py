"""Run two models on the same inputs, and say whether they agree and where they part. See docs/verification.md."""

from layoutopt.verification.comparison import compare, compare_on_each_sample
from layoutopt.verification.results import Verification
from layoutopt.verification.sampling import SampleRun, outputs_agree, sample_run
from layoutopt.verification.settings import Settings

__all__ = ["SampleRun", "Settings", "Verification", "compare", "compare_on_each_sample", "outputs_agree", "sample_run"]
