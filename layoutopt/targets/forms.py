"""Finds the variants, groups and substitutions, so that adding one takes its file alone."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

from layoutopt import substitutions, variants
from layoutopt.substitutions.substitution import Substitution
from layoutopt.variants.group import Group
from layoutopt.variants.hazards import HAZARDS
from layoutopt.variants.variant import Family, Variant

Kind = TypeVar("Kind")


def _defined_in(package: ModuleType, kind: type[Kind]) -> list[Kind]:
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    things = [thing for name in names for thing in vars(importlib.import_module(name)).values()]
    return list(dict.fromkeys(thing for thing in things if isinstance(thing, kind)))


VARIANTS = _defined_in(variants, Variant)
GROUPS = _defined_in(variants, Group)
SUBSTITUTIONS = _defined_in(substitutions, Substitution)
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in [
        *(variant.family for variant in VARIANTS),
        *(substitution.family for substitution in SUBSTITUTIONS),
        *(hazard.family for hazard in HAZARDS),
    ]
    if family
}
SWITCHES = {name: family for name, family in FAMILIES.items() if not family.is_required}
