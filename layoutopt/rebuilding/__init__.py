"""Builds the new graph from a plan. Only this package edits attributes, permutes constants and inserts Transposes."""

from layoutopt.rebuilding.rebuilder import rebuild
from layoutopt.rebuilding.runtime_sizes import UnspellableError

__all__ = ["UnspellableError", "rebuild"]
