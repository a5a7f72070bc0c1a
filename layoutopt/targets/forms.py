"""Finds the laws, so that adding one takes its file alone."""

import importlib
import pkgutil
from types import ModuleType
from typing import TypeVar

from layoutopt import laws
from layoutopt.engine import Law
from layoutopt.engine.composites import Composite
from layoutopt.engine.forms import Form
from layoutopt.engine.layout_law import LayoutLaw
from layoutopt.laws.by_layout.hazards import HAZARDS

Kind = TypeVar("Kind")


def _defined_in(package: ModuleType, kind: type[Kind]) -> list[Kind]:
    names = sorted(module.name for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))
    things = [thing for name in names for thing in vars(importlib.import_module(name)).values()]
    return list(dict.fromkeys(thing for thing in things if isinstance(thing, kind)))


LAYOUT_LAWS = _defined_in(laws, LayoutLaw)
COMPOSITES = _defined_in(laws, Composite)
LAWS = _defined_in(laws, Law)
BY_CYCLES = Form("layouts_by_cycles", "layouts chosen by the chip's cost, and not by bytes")
FREE_LAYOUTS = Form(
    "free_layouts", "new layouts for any operator, and not only for pointwise ones, Slices and the like"
)
NEWER_OPSET = Form("newer_opset", "a higher opset, where that has one operator for a formula", default=False)
FORMS: dict[str, Form] = {
    form.name: form
    for form in [
        *(law.form for law in LAYOUT_LAWS),
        *(law.form for law in LAWS),
        *(hazard.form for hazard in HAZARDS),
        BY_CYCLES,
        FREE_LAYOUTS,
        NEWER_OPSET,
    ]
    if form
}
SWITCHES = {name: form for name, form in FORMS.items() if not form.is_required}
OPPOSITES = {
    "pool_as_reduction": "global_pool",
    "spelled_out_group_norm": "group_norm",
    "spelled_out_norm": "layer_norm_anywhere",
    "tied_weight": "gemm",
}
"""Two forms that write each other's input are one choice. If a profile has both on, the second counts."""
