"""Builds the new graph from a plan. Only this package edits attributes, permutes constants and inserts Transposes."""

from layoutopt.rewrite.rewriter import rewrite
from layoutopt.rewrite.runtime_sizes import UnspellableError

__all__ = ["UnspellableError", "rewrite"]
