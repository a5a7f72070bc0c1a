"""Finds the variants, groups and rewrites, so that adding one takes its file alone."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

from layoutopt import rewrites, variants
from layoutopt.engine import Rewrite
from layoutopt.variants.group import Group
from layoutopt.variants.hazards import HAZARDS
from layoutopt.variants.variant import Family, Variant

Kind = TypeVar("Kind")


def _defined_in(package: ModuleType, kind: type[Kind]) -> list[Kind]:
    names = sorted(module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))
    things = [thing for name in names for thing in vars(importlib.import_module(name)).values()]
    return list(dict.fromkeys(thing for thing in things if isinstance(thing, kind)))


VARIANTS = _defined_in(variants, Variant)
GROUPS = _defined_in(variants, Group)
REWRITES = _defined_in(rewrites, Rewrite)
BY_CYCLES = Family("layouts_by_cycles", "new layouts only where the profile's `[cycles]` expect no loss")
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in [
        *(variant.family for variant in VARIANTS),
        *(rewrite.family for rewrite in REWRITES),
        *(hazard.family for hazard in HAZARDS),
        BY_CYCLES,
    ]
    if family
}
SWITCHES = {name: family for name, family in FAMILIES.items() if not family.is_required}
OPPOSITES = {
    "pool_as_reduction": "global_pool",
    "spelled_out_group_norm": "group_norm",
    "spelled_out_norm": "layer_norm_anywhere",
    "tied_weight": "gemm",
}
"""Two families that write each other's input are one choice. If a profile has both on, the second counts."""
