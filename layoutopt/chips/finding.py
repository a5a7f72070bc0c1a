"""Finds a runtime by its name, among those of the chips and all others.

Each module has `SPELLINGS`, and `runtime(detail)`, which takes what follows the colon and gives None if that
means nothing. It imports its package only when it runs.
"""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from layoutopt import chips
from layoutopt.errors import UsageError
from layoutopt.runtimes import kinds
from layoutopt.runtimes.protocol import Runtime


def find_runtime(spelling: str) -> Runtime:
    others = [import_module(f"{kinds.__name__}.{module.name}") for module in pkgutil.iter_modules(kinds.__path__)]
    modules = {module.SPELLINGS[0].partition(":")[0]: module for module in (*others, *chips.parts("runtime"))}
    kind, _, detail = (part.strip() for part in str(spelling).partition(":"))
    runtime: Runtime | None = modules[kind].runtime(detail) if (kind := kind.lower()) in modules else None
    if runtime is None:
        choices = ", ".join(name for module in modules.values() for name in module.SPELLINGS)
        raise UsageError(f"unknown runtime `{spelling}`; choose one of {choices}")
    if runtime.package and find_spec(runtime.package) is None:
        raise UsageError(f'{kind} is not installed; add it with: pip install "layoutopt[{kind}]"')
    return runtime
