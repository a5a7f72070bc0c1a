"""What a rewrite is made of, and how one is tried and applied. The rewrites themselves are in `rewrites/`."""

from layoutopt.engine.patterns import Constant, Match, Op
from layoutopt.engine.rewrite import Replacement, Rewrite, Stage, rewrite
from layoutopt.engine.sketch import Sketch
from layoutopt.graph.model import RESHAPES, Array, Node, Value
from layoutopt.variants.variant import Family

__all__ = [
    "RESHAPES", "Array", "Constant", "Family", "Match", "Node", "Op", "Replacement", "Rewrite", "Sketch", "Stage",
    "Value", "rewrite",
]  # fmt: skip
