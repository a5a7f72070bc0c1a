"""One file to a runtime, named as users name it. It is found by itself, and imports its package only when it runs.

Each has `SPELLINGS`, and `runtime(detail)`, which takes what follows the colon and gives None if that means nothing.
"""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from layoutopt.errors import UsageError
from layoutopt.runtimes.protocol import Runtime


def find_runtime(spelling: str) -> Runtime:
    kinds = {module.name: import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)}
    kind, _, detail = (part.strip() for part in str(spelling).partition(":"))
    runtime: Runtime | None = kinds[kind].runtime(detail) if (kind := kind.lower()) in kinds else None
    if runtime is None:
        choices = ", ".join(name for module in kinds.values() for name in module.SPELLINGS)
        raise UsageError(f"unknown runtime `{spelling}`; choose one of {choices}")
    if runtime.package and find_spec(runtime.package) is None:
        raise UsageError(f'{kind} is not installed; add it with: pip install "layoutopt[{kind}]"')
    return runtime
