"""Finds a runtime by its name, among those of the chips and all others.

Each module has `SPELLINGS`, and `runtime(detail)`, which takes what follows the colon and gives None if that
means nothing. It imports its package only when it runs. A chip's `runtime` may also name, in `FOR_ANY_RUNTIME`, targets
that are worth a try elsewhere, and its `provider` stands behind `onnxruntime:NAME`.
"""

import pkgutil
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

from layoutopt import chips
from layoutopt.errors import UsageError
from layoutopt.runtimes import kinds
from layoutopt.runtimes.kinds.onnxruntime import is_spelled
from layoutopt.runtimes.protocol import Runtime


def find_runtime(spelling: str) -> Runtime:
    runtime = runtime_spelled(spelling)
    if runtime.package and find_spec(runtime.package) is None:
        kind = runtime.name.partition(":")[0]
        raise UsageError(f'{kind} is not installed; add it with: pip install "layoutopt[{kind}]"')
    return runtime


def runtime_spelled(spelling: str) -> Runtime:
    """Whether it is installed or not."""
    others = [import_module(f"{kinds.__name__}.{module.name}") for module in pkgutil.iter_modules(kinds.__path__)]
    modules = {module.SPELLINGS[0].partition(":")[0]: module for module in (*others, *chips.parts("runtime"))}
    kind, _, detail = (part.strip() for part in str(spelling).partition(":"))
    module = modules.get(kind := kind.lower())
    if kind == "onnxruntime":
        module = next((each for each in chips.parts("provider") if is_spelled(detail, each.NAME)), module)
    runtime: Runtime | None = module.runtime(detail) if module else None
    if runtime is None and module in chips.parts("runtime"):
        raise UsageError(f"unknown chip `{spelling}`; choose one of {', '.join(modules[kind].SPELLINGS)}")
    if runtime is None:
        choices = ", ".join(name for module in modules.values() for name in module.SPELLINGS)
        raise UsageError(f"unknown runtime `{spelling}`; choose one of {choices}")
    lent = (name for part in chips.parts("runtime") for name in getattr(part, "FOR_ANY_RUNTIME", ()))
    return replace(runtime, targets=(*runtime.targets, *lent)) if module in others else runtime


def checking_runtime(check_with: str) -> Runtime:
    """The one that a target checks with unasked. The tests replace `_find_unasked`, and so start no compiler."""
    return _find_unasked(check_with)


_find_unasked = find_runtime
