"""Make an ONNX model faster on its NPU or runtime, and check that it is still right.

    result = layoutopt.optimize("model.onnx")
    result.save("out.onnx")

The names below and in `layoutopt.ops` are the public interface. All other modules may change.
"""

import logging

from layoutopt import ops
from layoutopt.api import explain, measure, optimize, verify
from layoutopt.errors import (
    AccuracyError,
    CannotMeasureError,
    CannotVerifyError,
    LayoutoptError,
    MismatchError,
    ModelError,
    OutputError,
    UsageError,
    printable,
)
from layoutopt.interface.quoting import quoted
from layoutopt.report.chip import ChipCheck
from layoutopt.report.compilation import Compilation
from layoutopt.report.measurement import Measurement, Reading
from layoutopt.report.nodes import Refusal
from layoutopt.report.quantisation import Quantisation
from layoutopt.report.report import Report
from layoutopt.result import Result
from layoutopt.rules.along_axis import along_axis
from layoutopt.rules.catalogue import list_rules
from layoutopt.rules.elementwise import pointwise
from layoutopt.rules.reductions import reduction
from layoutopt.rules.registry import register_rule
from layoutopt.shipping.chain import Chain
from layoutopt.shipping.compiling import compile
from layoutopt.shipping.splitting import split
from layoutopt.targets.target import Target
from layoutopt.verification import Verification

__version__ = "0.1.0"
__all__ = [
    "AccuracyError",
    "CannotMeasureError",
    "CannotVerifyError",
    "Chain",
    "ChipCheck",
    "Compilation",
    "LayoutoptError",
    "Measurement",
    "MismatchError",
    "ModelError",
    "OutputError",
    "Quantisation",
    "Reading",
    "Refusal",
    "Report",
    "Result",
    "Target",
    "UsageError",
    "Verification",
    "along_axis",
    "compile",
    "explain",
    "list_rules",
    "measure",
    "ops",
    "optimize",
    "pointwise",
    "printable",
    "quoted",
    "reduction",
    "register_rule",
    "split",
    "verify",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
