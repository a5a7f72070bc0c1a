"""Reads a profile of `format = 1` as one of today.

A saved one had no `base`, and copied every fact about the chip. A chip's folder keeps such copies of its own targets in
`format1/`. What a profile shares with them is taken from today's target, and the rest is the user's and stays.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from layoutopt import chips

_ALWAYS_SAVED = {"name", "runtime", "channels_last", "last_axis", "transpose_charge", "kernel_costs", "forms"}


class _Copy(NamedTuple):
    target: str
    chip: str
    settings: dict[str, Any]


def migrated(settings: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`defaults` is what a missing key meant. A faulty setting is passed on, to be refused as in any profile."""
    copies = [_read(path) for path in sorted(Path(chips.__file__).parent.glob("*/format1/*.toml"))]
    new, weights = dict(settings), settings.get("cycles")
    is_saved = "base" not in settings and settings.keys() >= _ALWAYS_SAVED
    if is_saved and (kin := [copy for copy in copies if _is_kin(settings, copy.settings)]):
        copy = min(kin, key=lambda each: len(each.settings.keys() ^ settings.keys()))
        new = {"base": copy.target, **_edits(settings, copy.settings, defaults)}
    if isinstance(weights, Mapping) and weights:
        fitted = next(copy for copy in copies if "cycles" in copy.settings)
        names, old = chips.part(fitted.chip, "cost").WEIGHTS, fitted.settings["cycles"]
        own = {name.lower(): weight for name, weight in weights.items() if weight != old.get(name.lower())}
        new["cycles"] = {name: weight for name, weight in own.items() if name in names or isinstance(weight, Mapping)}
        new.setdefault("chip", fitted.chip)
    return new


def _read(path: Path) -> _Copy:
    return _Copy(path.name.partition(".")[0], path.parent.parent.name, tomli.loads(path.read_text("utf-8")))


def _is_kin(settings: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """The user may have renamed the runtime, but would not come upon the fitted numbers by chance."""
    weights, fitted = settings.get("cycles"), old.get("cycles", {})
    shared = [name for name in fitted if isinstance(weights, Mapping) and weights.get(name) == fitted[name]]
    return settings["runtime"] == old["runtime"] or 2 * len(shared) > len(fitted)


def _edits(settings: Mapping[str, Any], old: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    edits = {key: value for key, value in settings.items() if value != old.get(key)}
    edits |= {key: defaults[key] for key in (old.keys() & defaults.keys()) - settings.keys()}
    if isinstance(table := edits.get("operators"), Mapping) and "operators" in old:
        edits["operators"] = _edited_operators(table, old["operators"])
    return edits


def _edited_operators(table: Mapping[str, Any], old: Mapping[str, Any]) -> object:
    listed = {name.lower() for name in table}
    gone = [name for name in old if name.lower() not in listed]
    if 2 * len(gone) > len(old):
        return [table]  # a list of the user's own, which replaces ours
    return dict.fromkeys(gone, False) | {name: ways for name, ways in table.items() if ways != old.get(name)}
