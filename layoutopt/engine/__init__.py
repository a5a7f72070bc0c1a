"""What a law is made of, and how one is tried and applied. The laws themselves are in `laws/`."""

from layoutopt.engine.forms import Form
from layoutopt.engine.law import Law, Replacement, Stage, law
from layoutopt.engine.patterns import Constant, Match, Op
from layoutopt.engine.sketch import Sketch
from layoutopt.graph.model import RESHAPES, Array, Node, Value

__all__ = [
    "RESHAPES",
    "Array",
    "Constant",
    "Form",
    "Law",
    "Match",
    "Node",
    "Op",
    "Replacement",
    "Sketch",
    "Stage",
    "Value",
    "law",
]  # fmt: skip
