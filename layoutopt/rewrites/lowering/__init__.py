"""Rewrites that replace what a target refuses. They know no vendor: the engine keeps what leads to nodes it takes."""

from collections.abc import Callable

from layoutopt.engine import Family, Op, Rewrite, Stage, rewrite
from layoutopt.engine.rewrite import Build


def lowering(family: str, description: str, pattern: Op, *examples: str) -> Callable[[Build], Rewrite]:
    return rewrite(Family(family, description, is_required=True), pattern, *examples, stage=Stage.LOWER, shares=True)
