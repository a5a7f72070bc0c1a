"""Run two models on the same inputs, and say whether they agree and where they part. See docs/verification.md."""

from layoutopt.verification.comparison import compare
from layoutopt.verification.results import Verification
from layoutopt.verification.sampling import SampleRun, outputs_agree, sample_run
from layoutopt.verification.settings import Settings

__all__ = ["SampleRun", "Settings", "Verification", "compare", "outputs_agree", "sample_run"]
