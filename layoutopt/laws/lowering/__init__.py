"""Rewrites that replace what a target refuses. They know no vendor: the engine keeps what leads to nodes it takes."""

from collections.abc import Callable

from layoutopt.engine import Form, Law, Op, Stage, law
from layoutopt.engine.law import Build


def lowering(
    form: str, description: str, pattern: Op, *examples: str, stage: Stage = Stage.LOWER
) -> Callable[[Build], Law]:
    return law(Form(form, description, is_required=True), pattern, *examples, stage=stage, shares=True)
