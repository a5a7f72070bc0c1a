"""Operators that ONNX lacks, in the domain `layoutopt.ops`."""

import onnx

from layoutopt.domains.ops.builders import (
    DOMAIN,
    VERSION,
    make_argmax,
    make_batch_reindex,
    make_reduce_all,
    make_reduce_any,
    make_segment_max,
    make_xdivy,
)
from layoutopt.domains.ops.definitions import add_definitions
from layoutopt.files import Source
from layoutopt.graph.reading import read
from layoutopt.rules.registry import RULES
from layoutopt.shapes import infer

__all__ = [
    "DOMAIN",
    "VERSION",
    "define",
    "make_argmax",
    "make_batch_reindex",
    "make_reduce_all",
    "make_reduce_any",
    "make_segment_max",
    "make_xdivy",
]


def define(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of the model with a definition, which stock onnxruntime runs, of each of our operators that it calls.

    Raises ModelError for a call with wrong types, axes or constant indices.
    """
    defined = onnx.ModelProto()
    defined.CopyFrom(model)
    add_definitions(defined)
    infer(read(Source(defined)), RULES)
    return defined
