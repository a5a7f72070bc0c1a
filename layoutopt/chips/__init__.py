"""One folder for each vendor, which is found by itself. Nothing outside that folder names the vendor.

`NAME.toml` there is the built-in target NAME, and its key `chip` names the folder. The modules beside it are the chip's
parts, such as `runtime` and `cost`; docs/architecture.md lists them. A chip needs only those that it has a use for.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

PROFILES = {path.stem: path for path in sorted(Path(__file__).parent.glob("*/*.toml"))}
NAMES = tuple(dict.fromkeys(path.parent.name for path in PROFILES.values()))


@cache
def part(chip: str, name: str) -> Any:
    """A module of the chip's folder. None if it has no such part, or if `chip` is empty."""
    module = f"{__name__}.{chip}.{name}"
    return import_module(module) if chip and find_spec(module) else None


def parts(name: str) -> list[Any]:
    """Of every chip that has one."""
    return [module for chip in NAMES if (module := part(chip, name))]
