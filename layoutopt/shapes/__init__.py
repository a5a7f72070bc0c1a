"""Types, shapes and small values, inferred afresh. What is inferred here holds in every run."""

from layoutopt.shapes.inference import infer, infer_node

__all__ = ["infer", "infer_node"]
