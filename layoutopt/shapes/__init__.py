"""Types, shapes and small values, inferred afresh. What is inferred here holds in every run."""

from layoutopt.shapes.inference import infer

__all__ = ["infer"]
